"""An ONNX model as a task graph: each operator is a task, so branches can run side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

from tiercut.files.disk import PathLike
from tiercut.graphs.formats.imported import DEVICE_FLOPS, Content, rates
from tiercut.graphs.formats.workflow import Job, from_jobs
from tiercut.model import Model, Operation, measure_work
from tiercut.model.feeds import example_feed
from tiercut.model.runtime import open_session

READING = (
    "ONNX: each operator is a task whose work is its FLOPs (--device-rate), and each tensor is an item. "
    "Both sides hold the weights."
)


def read_onnx(path: PathLike, feed: Mapping[str, Any] | None) -> Content:
    model = Model(path)
    work = measure_work(model, dict(feed or example_feed(open_session(path))))
    jobs = [
        Job(name, each.flops, _sizes(each.inputs, work.tensor_bytes), _sizes(each.outputs, work.tensor_bytes))
        for name, each in zip(_names(work.operations), work.operations, strict=True)
    ]
    content = from_jobs(jobs, [])
    for task, job in zip(content["tasks"], jobs, strict=True):
        # An output may feed later operators too, and a tensor that nothing reads need not come back.
        task["outputs"] = {name: size for name, size in job.writes.items() if name in model.output_names}
    return content | {"system": rates(DEVICE_FLOPS), "reading": READING}


def _names(operations: Sequence[Operation]) -> list[str]:
    """An operator's own name if all have one of their own, else that of its first tensor."""
    names = [each.name for each in operations]
    return names if all(names) and len(set(names)) == len(names) else [each.outputs[0] for each in operations]


def _sizes(tensors: Sequence[str], tensor_bytes: Mapping[str, int]) -> dict[str, float]:
    return {name: tensor_bytes.get(name, 0) for name in tensors}
