"""Weights that `SessionOptions.add_initializer` puts in the place of a file's. Workers have only the file."""

from typing import Any

import onnxruntime
from onnx import TensorProto, ValueInfoProto, helper

from tiercut.errors import ModelError
from tiercut.model.model import Model
from tiercut.model.runtime import RuntimeOptions, open_session, run_session


def replaced_weights(model: Model, sess_options: Any) -> list[str]:
    """The options do not list them. So a model with empty weights of the same names reports their sizes."""
    names = [each.name for each in model.proto.graph.initializer]
    if sess_options is None or not names:
        return []
    try:
        session = open_session(
            _sizes_model(names), RuntimeOptions(sess_options), part_of=model.label, adjust=_as_written
        )
    except ModelError:  # the options admit only their own provider or format
        return []
    return [name for name, size in zip(names, run_session(session, None, {}), strict=True) if size]


def _sizes_model(names: list[str]) -> bytes:
    graph = helper.make_graph(
        [helper.make_node("Size", [name], [f"tiercut.size_of/{name}"]) for name in names],
        "sizes",
        [],
        [ValueInfoProto(name=f"tiercut.size_of/{name}") for name in names],
        [helper.make_tensor(name, TensorProto.FLOAT, [0], []) for name in names],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    return bytes(model.SerializeToString())


def _as_written(sess_options: Any) -> None:
    sess_options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
