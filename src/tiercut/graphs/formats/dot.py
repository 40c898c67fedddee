"""Graphviz DOT as DAGGEN writes it: its stock form, and the one whose nodes have an `expect_size`."""

from tiercut.graphs.formats.dot_syntax import Attributes, Drawing
from tiercut.graphs.formats.imported import DEVICE_FLOPS, Content, amount, rates, sized_by_edges
from tiercut.graphs.parts import System


def read_dot(text: str, unit_bytes: float) -> Content:
    drawing = Drawing(text)
    tasks = [_task(name, attributes) for name, attributes in drawing.nodes.items()]
    units = f"Data sizes are units of {unit_bytes:g} B (--size-unit-bytes)."
    if any("expect_size" in attributes for attributes in drawing.nodes.values()):
        return {
            "tasks": [task | _data(task, drawing.nodes[task["id"]], unit_bytes) for task in tasks],
            "edges": [_edge(*edge, unit_bytes, unsized=None) for edge in drawing.edges],
            "system": rates(System().device_rate),
            "reading": "DOT states no units. A node's size is read as its input and as its work "
            f"(--device-rate), and expect_size as its result. {units}",
        }
    edges = [_edge(*edge, unit_bytes, unsized=0.0) for edge in drawing.edges]
    reading = (
        f"DOT states no units. A node's size is read as FLOPs (--device-rate), an edge's as data. {units}"
    )
    return {
        "tasks": sized_by_edges(tasks, edges),
        "edges": edges,
        "system": rates(DEVICE_FLOPS),
        "reading": reading,
    }


def _task(name: str, attributes: Attributes) -> Content:
    pin = {"pin": attributes["pin"].lower()} if "pin" in attributes else {}
    return {"id": name, "work": amount(attributes.get("size"), f"the size of node {name}")} | pin


def _data(task: Content, attributes: Attributes, unit_bytes: float) -> Content:
    result = amount(attributes.get("expect_size", 0), f"the expect_size of node {task['id']}")
    return {"input_bytes": task["work"] * unit_bytes, "output_bytes": result * unit_bytes}


def _edge(
    parent: str, child: str, attributes: Attributes, unit_bytes: float, unsized: float | None
) -> Content:
    what = f"the size of edge {parent} -> {child}"
    size = amount(attributes["size"], what) * unit_bytes if "size" in attributes else unsized
    return {"from": parent, "to": child, "bytes": size}
