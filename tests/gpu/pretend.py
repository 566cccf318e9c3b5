"""A pretend cuda:0 on the CPU, with real numbers.

A tensor is on it if its storage carries a mark. Mixing devices raises as CUDA does, and whatever
would make the host wait is counted. It knows nothing of kernels, streams or speed.
"""

import traceback
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.gpu.pretend_graphs import Graph

GPU, NAME, MEMORY = torch.device("cuda", 0), "Pretend GPU", 8 * 2**30
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__contains__"}
READS |= {"nonzero", "argwhere", "unique", "unique_consecutive", "bincount", "masked_select"}
READS |= {"equal", "allclose", "__format__"}
UNSEEN = {"__set__", "untyped_storage", "_has_compatible_shallow_copy_type", "_parse_to"}
SHAPED_BY_OTHERS = {"view_as", "expand_as", "reshape_as"}
DRAWS = {"rand", "randn", "randint", "randperm", "normal", "multinomial", "bernoulli"}
DRAWS |= {"rand_like", "randn_like", "randint_like", "uniform_", "normal_", "random_"}
MIXED = "Expected all tensors to be on the same device, but found cuda:0 and cpu"


def on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "pretend", False)


def marked(tree):
    with torch._C.DisableTorchFunction():
        for tensor in tensors_in(tree):
            tensor.untyped_storage().pretend = True
    return tree


def tensors_in(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, Tensor)]


def is_gpu(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._place = GPU if is_gpu(device) else torch.device("cpu")

    @property
    def device(self):
        return self._place


class Device(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = Counter()  # by the product's line that caused them
        self.launches = 0  # of graphs
        self.generator = Generator(GPU)  # for the draws that name none
        self.graph, self.warns = None, False
        self.call, self.working = None, True  # outside any call, it is autograd that works

    def wait(self, what):
        if self.graph:
            raise RuntimeError(f"{what}: operation not permitted when stream is capturing")
        frames = traceback.walk_stack(None)
        lines = ((each.f_code.co_filename, line) for each, line in frames)
        file, line = next((it for it in lines if "/marl_rllib/" in it[0]), ("?", 0))
        self.waits[f"{file.rpartition('marl_rllib/')[2]}:{line} {what}"] += 1
        if self.warns:
            warnings.warn_explicit("called a synchronizing CUDA operation", UserWarning, file, line)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
            asked = getattr(func.__self__, "__name__", "")
            return answers[asked] if asked in answers and on_gpu(args[0]) else func(*args)
        if name == "device":
            return GPU if args and isinstance(args[0], int) else func(*args, **kwargs)
        if name in UNSEEN:
            return func(*args, **kwargs)
        if name == "pin_memory":
            return args[0].clone()
        if name in ("numpy", "__array__", "__reduce_ex__") and on_gpu(args[0]):
            raise TypeError(f"{name}: a cuda:0 tensor has to be copied to the host first")
        if name in ("to", "cpu", "cuda", "type_as"):
            work, there = self._move(name, *args, **kwargs)
        elif isinstance(func, torch._ops.OpOverload):  # in a traced graph, which names no device
            work, there = partial(func, *args, **kwargs), True
        else:
            work, there = self._operation(func, name, args, kwargs)
        before = self.call, self.working
        self.call, self.working = name, there
        try:
            result = work()
        finally:
            self.call, self.working = before
        hosts = [each.untyped_storage() for each in tensors_in(args) if not on_gpu(each)]
        for each in tensors_in(result) if there else ():
            if not any(each.untyped_storage() is host for host in hosts):
                marked(each)
        return result

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cpu", "cuda"):
            args = (name,)
        elif args and isinstance(like := args[0], Tensor):
            args = (GPU if on_gpu(like) else "cpu", like.dtype, *args[1:])
        device, dtype, lazy, layout = torch._C._nn._parse_to(*args, **kwargs)
        if device is not None and device.type == "meta":
            return partial(tensor.to, device), False
        there = on_gpu(tensor) if device is None else is_gpu(device)
        crosses = there != on_gpu(tensor)
        if crosses and (self.graph or not lazy):
            self.wait("copy")
        options = {"copy": copy or crosses, "memory_format": layout or torch.preserve_format}
        return partial(tensor.to, dtype or tensor.dtype, **options), there

    def _operation(self, func, name, args, kwargs):
        tensors = tensors_in((args, kwargs))
        there, work = any(map(on_gpu, tensors)), func
        copies = name in ("tensor", "as_tensor", "asarray", "new_tensor")
        if (asked := kwargs.get("device")) is not None:
            if copies and is_gpu(asked) != there:
                self.wait("copy")
                work = lambda *given, **named: func(*given, **named).clone()  # noqa: E731
            if there := is_gpu(asked):
                kwargs["device"] = "cpu"
        elif there:
            there = self._checked(name, args, tensors)
        if (generator := kwargs.get("generator")) is not None:
            if (generator.device == GPU) != there:
                raise RuntimeError(f"{name}: the generator is on {generator.device}")
            if there and self.graph:
                self.graph.draws_from(generator)
        elif there and name in DRAWS:
            kwargs["generator"] = self.generator
        return partial(work, *args, **kwargs), there

    def _checked(self, name, args, tensors):
        """Whether the result of an operation on some tensor of the device is there too."""
        first, strays = args[0] if args else None, [it for it in tensors if not on_gpu(it)]
        if name in ("__getitem__", "__setitem__"):
            self._check_index(name, *args)
            return on_gpu(first)
        if name in ("copy_", "module_load"):
            if strays:
                self.wait("copy")
            return on_gpu(first)
        if name in SHAPED_BY_OTHERS:
            return on_gpu(first)
        in_place = (name.endswith("_") and not name.endswith("__")) or name.startswith("__i")
        joins = name in ("cat", "stack", "vstack", "_foreach_copy_")
        written = in_place and any(it is each for it in tensors_in(first) for each in strays)
        if written or any(each.ndim or joins for each in strays):  # a lone number may stay behind
            raise RuntimeError(f"{name}: {MIXED}")
        fills = name.startswith("masked_fill") and isinstance(args[-1], Tensor) and len(args) > 2
        if name in READS or fills or name == "new_tensor" or (name, len(args)) == ("where", 1):
            self.wait(name)
        return True

    def _check_index(self, name, tensor, index, *value):
        parts = index if isinstance(index, tuple) else (index,)
        indices = [each for each in parts if isinstance(each, Tensor)]
        if not on_gpu(tensor) and any(map(on_gpu, indices)):
            raise RuntimeError("indices should be on the cpu, or on the indexed tensor's device")
        plain_number = value and not isinstance(value[0], Tensor)
        if plain_number and len(parts) == 1 and indices and indices[0].dtype == torch.bool:
            return  # this is masked_fill_
        if (
            any(isinstance(each, list) for each in parts)
            or any(not on_gpu(it) or it.dtype == torch.bool or not it.ndim for it in indices)
            or (plain_number and indices)
            or any(on_gpu(each) != on_gpu(tensor) for each in tensors_in(value))
        ):
            self.wait("index")


class _Backward(TorchDispatchMode):
    """Marks what autograd makes by itself, which passes through no Python function."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            result = operation(*args, **(kwargs or {}))
        return result if self.device.call else marked(result)


def _gru_cell(by_input, by_memory, memory, *biases):
    """CUDA's kernel, which torch lacks for a CPU."""
    (*gates_x, new_x), (*gates_h, new_h) = by_input.chunk(3, 1), by_memory.chunk(3, 1)
    reset, keep = ((x + h).sigmoid() for x, h in zip(gates_x, gates_h, strict=True))
    new = (new_x + reset * new_h).tanh()
    return new + keep * (memory - new), torch.cat([reset, keep, new, memory, new_h], 1)


def _gru_cell_backward(gradient, workspace, has_bias):
    reset, keep, new, memory, new_h = workspace.chunk(5, 1)
    of_new = gradient * (1 - keep) * (1 - new * new)
    gates = [of_new * new_h * reset * (1 - reset), gradient * (memory - new) * keep * (1 - keep)]
    of_maps = (torch.cat([*gates, each], 1) for each in (of_new, of_new * reset))
    return *of_maps, gradient * keep, None, None


torch.library.impl("aten::_thnn_fused_gru_cell", "cpu", _gru_cell)
torch.library.impl("aten::_thnn_fused_gru_cell_backward", "cpu", _gru_cell_backward)


@contextmanager
def pretend_cuda():
    device, grad, stream = Device(), torch.autograd.grad, mock.Mock(spec=["wait_stream"])

    def differentiate(outputs, *args, **kwargs):
        """With the mode still on, so that backward passes written in Python see the device."""
        backward = _Backward(device) if on_gpu(tensors_in(outputs)[0]) else nullcontext()
        with mock.patch("torch.autograd.has_torch_function", return_value=False), backward:
            return grad(outputs, *args, **kwargs)

    def set_sync_debug_mode(mode):
        device.warns = mode in ("warn", 1)

    cuda = {
        "is_available": lambda: True,
        "init": lambda: None,
        "default_generators": (device.generator,),
        "manual_seed_all": device.generator.manual_seed,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_name": lambda _=None: NAME,
        "mem_get_info": lambda _=None: (MEMORY, MEMORY),
        "synchronize": lambda _=None: device.wait("synchronize"),
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "stream": lambda _: nullcontext(),
        "is_current_stream_capturing": lambda: device.graph is not None,
        "get_sync_debug_mode": lambda: int(device.warns),
        "set_sync_debug_mode": set_sync_debug_mode,
        "CUDAGraph": partial(Graph, device),
        "graph_pool_handle": object,
        "empty_cache": lambda: None,
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **cuda))
        stack.enter_context(mock.patch("torch.Generator", Generator))
        stack.enter_context(mock.patch("torch.autograd.grad", differentiate))
        yield stack.enter_context(device)
