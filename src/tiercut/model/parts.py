"""The part of a model between two cuts, as a model of its own."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from onnx import GraphProto, ModelProto, ValueInfoProto, helper

from tiercut.errors import ModelError
from tiercut.model.feeds import DTYPES
from tiercut.model.model import Model
from tiercut.model.runtime import Adjust, RuntimeOptions, inferred_outputs, loading, open_session
from tiercut.model.weights import take_large_initializers

Types = dict[str, ValueInfoProto]


def extract(
    model: Model, given: Sequence[str], wanted: Sequence[str], types: Types, constants: Sequence[str] = ()
) -> ModelProto:
    """The model that computes `wanted` from those of `given` that it needs. Its weights are stubs."""
    whole, known = model.proto.graph, set(given)
    nodes = model.flow.needed([*wanted, *constants], known)
    read = set(wanted).union(constants, *(node.reads for node in nodes))
    inner = set().union(*(node.writes for node in nodes)).difference(wanted)
    graph = GraphProto(
        name=model.name,
        node=[node.proto for node in nodes],
        input=[types[name] for name in given if name in read],
        output=[types.get(name) or ValueInfoProto(name=name) for name in wanted],
        initializer=[each for each in whole.initializer if each.name in read],
        sparse_initializer=[each for each in whole.sparse_initializer if each.values.name in read],
        value_info=[each for each in whole.value_info if each.name in inner],
    )
    # A weight that is also an input is optimised differently, so it stays one.
    graph.input.extend(
        each for each in whole.input if each.name in read and each.name not in model.flow.varying
    )
    proto = model.proto
    return ModelProto(
        ir_version=proto.ir_version, opset_import=proto.opset_import, functions=proto.functions, graph=graph
    )


def declared_types(model: Model) -> Types:
    return {each.name: each for each in (*model.proto.graph.output, *model.proto.graph.input)}


def infer_types(model: Model, names: Iterable[str], options: RuntimeOptions) -> Types:
    """The types of those tensors of `names` that can cross a cut, with dynamic axes left dynamic.

    ONNX Runtime infers them, since it also knows its contrib operators.
    """
    inputs = declared_types(model)
    probe = extract(model, model.input_names, list(names), {name: inputs[name] for name in model.input_names})
    _weights_to_inputs(probe.graph)
    for value in probe.graph.value_info:
        if value.type.HasField("tensor_type"):  # recorded shapes are often stale, and an input's is enforced
            value.type.tensor_type.ClearField("shape")
    recorded = {each.name: each.type.tensor_type.elem_type for each in model.proto.graph.value_info}
    for value in probe.graph.output:
        if recorded.get(value.name) and not value.type.ByteSize():
            value.type.tensor_type.elem_type = recorded[value.name]
    with loading(model.label):
        outputs = inferred_outputs(model.weights.filled(probe).SerializeToString(), options)
    return {name: _typed(name, kind, shape) for name, kind, shape in outputs if kind in DTYPES}


def _weights_to_inputs(graph: GraphProto) -> None:
    """Inference needs only the shapes of large weights."""
    listed = {each.name for each in graph.input}
    large = [each for each in take_large_initializers(graph) if each.name not in listed]
    graph.input.extend(helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in large)


def _typed(name: str, kind: str, shape: list[Any]) -> ValueInfoProto:
    # An empty shape is a scalar's or an unknown one. Declaring none suits both.
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(DTYPES[kind]), shape or None)


def open_part(model: Model, part: ModelProto, options: RuntimeOptions, adjust: Adjust | None = None) -> Any:
    """A session for a part. It goes through a file, since a session made from bytes keeps them."""
    try:
        with tempfile.TemporaryDirectory(prefix="tiercut-", ignore_cleanup_errors=True) as folder:
            path = Path(folder, "part.onnx")
            with path.open("wb") as file:
                model.weights.write(part, file, overflow=path.with_suffix(".data"))
            return open_session(path, options, part_of=model.label, adjust=adjust)
    except OSError as error:
        raise ModelError(
            f"Cannot write a part of {model.label} to a temporary file: {error.strerror}. "
            "Set TMPDIR to a folder with room for the model."
        ) from None
