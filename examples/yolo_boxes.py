"""Append non-maximum suppression to a YOLO export, so that the last tier returns boxes and not megabytes.

    python examples/yolo_boxes.py yolov5n.onnx yolov5n-boxes.onnx

It takes the raw outputs of YOLOv5 and v7 (anchors x [box, objectness, classes]) and of YOLOv8 and later
([box, classes] x anchors). Each row of the new output is left, top, right, bottom, score and class.
"""

import argparse
import itertools
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tiercut.errors import InputError, TiercutError
from tiercut.files.disk import replacing
from tiercut.model.runtime import example_feed, open_session, run_session

MAX_BOXES = 300
CLASS_OFFSET_PX = 8192  # moves each class's boxes away from the others', so that one pass suppresses all
TO_CORNERS = [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]


def with_boxes(source, target, min_score=0.25, max_overlap=0.45):
    """The path of a model that returns boxes: `source` if it does already, or else the new `target`."""
    if not (0 <= min_score <= 1 and 0 <= max_overlap <= 1):
        raise InputError("The least score and the largest overlap must be from 0 to 1.")
    session = open_session(source)
    shape = np.shape(run_session(session, None, example_feed(session))[0])
    model = onnx.load(source)
    selects = any(node.op_type in ("NonMaxSuppression", "TopK") for node in model.graph.node)
    if selects and shape[-1] == 6:
        return Path(source)
    if selects or len(shape) != 3 or shape[0] != 1 or min(shape[1:]) < 5:
        raise InputError(f"{source} returns {list(shape)}, which is not YOLO's raw output for one image.")
    if Path(target).resolve() == Path(source).resolve():
        raise InputError(f"Name a file other than {source} for the new model.")
    _append_suppression(model.graph, shape, min_score, max_overlap)
    with replacing(target) as file:
        file.write(model.SerializeToString())
    return Path(target)


def _append_suppression(graph, raw_shape, min_score, max_overlap):
    add = _node_adder(graph)
    boxes, scores = _candidates(add, graph.output[0].name, raw_shape)
    best = add("ArgMax", scores, axis=1)
    score, label = add("GatherElements", scores, best, axis=1), add("Cast", best, to=TensorProto.FLOAT)
    apart = add("Add", boxes, add("Mul", label, np.float32([CLASS_OFFSET_PX, CLASS_OFFSET_PX, 0, 0])))
    inputs = add("Reshape", apart, [1, -1, 4]), add("Reshape", score, [1, 1, -1])
    limits = [MAX_BOXES], np.float32([max_overlap]), np.float32([min_score])
    kept = add("Gather", add("NonMaxSuppression", *inputs, *limits, center_point_box=1), 2, axis=1)
    rows = add("Concat", add("MatMul", boxes, np.float32(TO_CORNERS)), score, label, axis=1)
    del graph.output[:]
    graph.output.append(
        helper.make_tensor_value_info(add("Gather", rows, kept), TensorProto.FLOAT, ["boxes", 6])
    )


def _candidates(add, raw, shape):
    """For each anchor, its box (centre and size) and a score for each class."""
    rows = add("Gather", add("Cast", raw, to=TensorProto.FLOAT), 0)
    has_objectness = shape[1] > shape[2]
    if not has_objectness:
        rows = add("Transpose", rows)

    def columns(start, stop=2**31):
        return add("Slice", rows, [start], [stop], [1])

    return columns(0, 4), add("Mul", columns(5), columns(4, 5)) if has_objectness else columns(4)


def _node_adder(graph):
    numbers = itertools.count()

    def name_of(value):
        if isinstance(value, str):
            return value
        graph.initializer.append(
            numpy_helper.from_array(np.asarray(value), f"boxes/constant_{next(numbers)}")
        )
        return graph.initializer[-1].name

    def add(operator, *inputs, **attributes):
        output = f"boxes/{operator}_{next(numbers)}"
        graph.node.append(
            helper.make_node(operator, [name_of(each) for each in inputs], [output], **attributes)
        )
        return output

    return add


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path, help="the YOLO export")
    parser.add_argument("target", type=Path, help="the file to write")
    parser.add_argument("--min-score", type=float, default=0.25)
    parser.add_argument("--max-overlap", type=float, default=0.45, help="intersection over union")
    try:
        path = with_boxes(**vars(parser.parse_args(arguments)))
    except TiercutError as error:
        parser.exit(2, f"error: {error}\n")
    print(f"{path} returns boxes. Start the worker with: tiercut serve {path}")


if __name__ == "__main__":
    sys.exit(main())
