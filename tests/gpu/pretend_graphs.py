"""CUDA graphs for the pretend device: the same operations again, on the same memory.

As with real ones, a capture changes no tensor, and a replay runs no Python. So a value that was
read on the host, a tensor that was replaced, or an output that was not copied gives wrong numbers.
"""

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_READS = {torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default}


class Graph:
    def __init__(self, device):
        self.device, self.operations = device, []
        self.generators = {device.generator: device.generator.get_state()}
        self._registers_itself = torch.__version__ >= "2.14.dev"

    def register_generator_state(self, generator):
        assert generator.device.type == "cuda"
        assert not self._registers_itself, "deprecated since torch 2.14"
        self.generators[generator] = generator.get_state()

    def draws_from(self, generator):
        if generator not in self.generators and not self._registers_itself:
            raise RuntimeError("the generator is not registered with the graph")
        self.generators.setdefault(generator, generator.get_state())

    def capture_begin(self, pool, capture_error_mode):
        assert self.device.graph is None, "one graph is captured at a time"
        self.device.graph, self._recording = self, Recording(self, self.device).__enter__()

    def capture_end(self):
        self._recording.__exit__(None, None, None)
        self.device.graph = None

    def replay(self):
        assert self.device.graph is None, "a graph cannot be replayed while another is captured"
        self.device.launches += 1
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for operation, (args, kwargs), outputs in self.operations:
                for old, new in zip(outputs, tree_leaves(operation(*args, **kwargs)), strict=True):
                    if isinstance(old, Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


class Recording(TorchDispatchMode):
    def __init__(self, graph, device):
        super().__init__()
        self._graph, self._device, self._written = graph, device, []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            if not self._device.working:  # the host's own work is done once, and is not captured
                return operation(*args, **(kwargs or {}))
            return self._record(operation, args, kwargs or {})

    def _record(self, operation, args, kwargs):
        if operation in _READS and self._device.call != "one_hot":  # which checks only on a CPU
            if getattr(args[0].untyped_storage(), "pretend", False):
                self._device.wait(str(operation))
            return operation(*args, **kwargs)
        if operation.is_view or torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)
        given = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
        for index, argument in enumerate(operation._schema.arguments):
            if argument.alias_info and argument.alias_info.is_write:
                value = given[0][index] if index < len(args) else given[1].get(argument.name)
                self._written += [(it, it.clone()) for it in tree_leaves(value) if it is not None]
        result = operation(*args, **kwargs)
        outputs = tree_leaves(tree_map_only(Tensor, Tensor.detach, result))
        self._graph.operations.append((operation, given, outputs))
        return result

    def __exit__(self, *error):
        super().__exit__(*error)
        with torch._C.DisableTorchFunction():
            for tensor, value in reversed(self._written):
                tensor.data.copy_(value)
        for generator, state in self._graph.generators.items():
            generator.set_state(state)
