"""Each team's step, in its mode, as an ONNX graph. docs/deploying.md says how to run one."""

import io
import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from marl_rllib.deploy.stateless import StatelessStep
from marl_rllib.errors import InputError
from marl_rllib.policy.team import TeamPolicy
from marl_rllib.policy.weightless import (
    Weightless,
)

OPSET = 18
_DRAWS = 64  # of each action, to compare a graph that samples with its policy
_FREE_AXIS = {"position": "coordinates", "neighbors": "listed"}  # these inputs' last


def require_extra() -> None:
    if missing := [name for name in ("onnx", "onnxruntime", "onnxscript") if not find_spec(name)]:
        raise InputError(
            f"--onnx needs {', '.join(missing)}. "
            "Install the onnx extra: pip install '.[onnx]' in marl-rllib's folder."
        )


def graphs(policies: Mapping[str, TeamPolicy]) -> Iterator[tuple[str, dict[str, Any], bytes]]:
    """For each team with a network: its name, its graph's entry in the manifest, and the graph."""
    taken: set[str] = set()
    for team, policy in policies.items():
        if not isinstance(policy, Weightless):
            stem = re.sub(r"[^a-z0-9_]+", "_", team.lower())[:100]
            while stem in taken:
                stem += "_"
            taken.add(stem)
            step = StatelessStep(policy)
            content = _traced(step, team)
            yield team, {"file": f"{stem}.onnx", **_checked(content, step, team)}, content


def _traced(step: StatelessStep, team: str) -> bytes:
    from onnxscript import optimizer

    inputs, batch = step.example(rows=3), torch.export.Dim("batch")
    axes = {name: {0: batch} for name in inputs}
    for name in inputs.keys() & _FREE_AXIS.keys():
        if name != "neighbors" or not step.policy.max_neighbors:
            axes[name][2] = torch.export.Dim(_FREE_AXIS[name])
    try:
        with _quietly():
            program = torch.onnx.export(
                step,
                (),
                kwargs={"inputs": inputs},
                input_names=list(inputs),
                output_names=["action", *(f"next_{name}" for name in step.carried)],
                dynamic_shapes={"inputs": axes},
                custom_translation_table={torch.ops.aten.sort.stable: _stable_sort},
                opset_version=OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise _unfit(team, f"torch's exporter says: {cause}") from error
    assert program is not None
    # The exporter's whole optimiser takes the normaliser's + 1e-8 for + 0, and drops it.
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    _strip(model)
    content: bytes = model.SerializeToString()
    return content


def _stable_sort(x: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    """The exporter has none. TopK puts equal values in the order of their indices."""
    from onnxscript import opset18 as op

    axis = dim % len(x.shape)
    return op.TopK(x, op.Shape(x, start=axis, end=axis + 1), axis=axis, largest=descending)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about torch's own affairs, and prints its whole trace on a failure."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _strip(message: Any) -> None:
    """Drops the exporter's notes, whose stack traces hold this machine's paths."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                _strip(part)


def _checked(content: bytes, step: StatelessStep, team: str) -> dict[str, Any]:
    """Runs the graph beside the policy, at other batch sizes. Gives its inputs and outputs."""
    import onnxruntime  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        single, example = step.example(rows=1), step.example(rows=8)
        session.run(None, {name: each.numpy() for name, each in single.items()})
        arrays = {name: each.numpy() for name, each in example.items()}
        results = [session.run(None, arrays) for _ in range(_DRAWS if step.policy.sampled else 1)]
    except Exception as error:  # onnxruntime's errors have no base of their own
        raise _unfit(team, f"onnxruntime says: {error}") from error
    with torch.random.fork_rng(devices=[]):
        references = [step(example) for _ in results]
    by_output = (map(np.stack, zip(*each, strict=True)) for each in (results, references))
    for found, expected in zip(*by_output, strict=True):
        if _agreeing(found, expected).mean() < 0.85:  # rounding may tip a close choice
            raise _unfit(team, "the graph does not act as the policy does")
    return {"inputs": _ports(session.get_inputs()), "outputs": _ports(session.get_outputs())}


def _agreeing(found: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
    """Where two sets of draws [draws, ...] have the same mean, within four standard errors."""
    error = np.sqrt((found.var(0) + expected.var(0)) / len(found))
    agreeing: NDArray[np.bool_] = np.isclose(
        found.mean(0), expected.mean(0), rtol=1e-3, atol=1e-3 + 4 * error
    )
    return agreeing


def _ports(ports: list[Any]) -> dict[str, Any]:
    types = {
        "tensor(float)": "float32",
        "tensor(double)": "float64",
        "tensor(bool)": "bool",
        "tensor(int64)": "int64",
    }
    return {port.name: {"dtype": types[port.type], "shape": port.shape} for port in ports}


def _unfit(team: str, why: str) -> InputError:
    return InputError(
        f"The policy of team {team!r} cannot be written as ONNX: {why.rstrip('.')}. "
        "Without --onnx, the bundle still works with load_policy."
    )
