"""Which node needs which, and the order along which a model is cut."""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from onnx import ModelProto, NodeProto

from tiercut.errors import ModelError
from tiercut.model.protos import nested_nodes, reads, rename, weight_names

_RANDOM = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}


class Node(NamedTuple):
    proto: NodeProto
    reads: tuple[str, ...]
    writes: tuple[str, ...]


class Dataflow:
    """`nodes` are those that an output needs, in order. `varying` names what is not the same each frame."""

    def __init__(self, model: ModelProto, label: str) -> None:
        graph = model.graph
        weights = weight_names(graph)
        self.inputs = tuple(each.name for each in graph.input if each.name not in weights)
        self.outputs = tuple(dict.fromkeys(each.name for each in graph.output))
        protos = _dequantised_late(graph.node, weights)
        nodes = [Node(node, reads(node), tuple(filter(None, node.output))) for node in protos]
        self._set_nodes(_in_order(nodes, {*self.inputs, *weights}, label))
        if missing := set(self.outputs).difference(self.producer, self.inputs, weights):
            raise ModelError(f"In {label}, nothing makes the output {min(missing)!r}. Export it again.")
        self._set_nodes(self.needed(self.outputs, given=()))
        self.varying = _varying(self.nodes, self.inputs, _random_operators(model))
        # Only these nodes belong to a block. The others make constants, in each part that needs them.
        self.steps = [node for node in self.nodes if node.writes[0] in self.varying]

    def _set_nodes(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.producer = {name: index for index, node in enumerate(nodes) for name in node.writes}

    def maker(self, name: str) -> NodeProto | None:
        return self.nodes[self.producer[name]].proto if name in self.producer else None

    def needed(self, wanted: Iterable[str], given: Container[str]) -> list[Node]:
        """The nodes that compute `wanted` from `given`, in order."""
        found: set[int] = set()
        names = list(wanted)
        while names:
            name = names.pop()
            index = None if name in given else self.producer.get(name)
            if index is not None and index not in found:
                found.add(index)
                names += self.nodes[index].reads
        return [self.nodes[index] for index in sorted(found)]


def _dequantised_late(nodes: Sequence[NodeProto], weights: set[str]) -> Iterator[NodeProto]:
    """Give each reader of a quantised tensor a DequantizeLinear of its own, as ONNX Runtime does.

    What lives long, and so crosses cuts, is then the integer tensor.
    """
    makers = {
        node.output[0]: node
        for node in nodes
        if node.op_type == "DequantizeLinear" and node.input and node.output and node.input[0] not in weights
    }
    for number, node in enumerate(nodes):
        own = {name: f"{name}/tiercut.{number}" for name in node.input if name in makers}
        for name in own:
            yield _rewired(makers[name], own)
        yield _rewired(node, own) if own else node


def _rewired(node: NodeProto, names: dict[str, str]) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    if not names.keys().isdisjoint(node.output):
        copy.ClearField("name")  # names of nodes must be unique, or empty
    rename([copy], names)
    return copy


def _in_order(nodes: list[Node], known: set[str], label: str) -> list[Node]:
    """The file's order, made topological. A shape is taken at once, so that its tensor need not cross."""
    waiting = [sum(name not in known for name in node.reads) for node in nodes]
    readers = defaultdict(list)
    for index, node in enumerate(nodes):
        for name in node.reads:
            readers[name].append(index)
    rank = [(node.proto.op_type not in ("Shape", "Size"), index) for index, node in enumerate(nodes)]
    ready = sorted(rank[index] for index, count in enumerate(waiting) if count == 0)
    ordered = []
    while ready:
        ordered.append(nodes[heapq.heappop(ready)[1]])
        for reader in (reader for name in ordered[-1].writes for reader in readers[name]):
            waiting[reader] -= 1
            if waiting[reader] == 0:
                heapq.heappush(ready, rank[reader])
    if len(ordered) < len(nodes):
        stuck = next(node.proto for node, count in zip(nodes, waiting, strict=True) if count > 0)
        raise ModelError(
            f"In {label}, the {stuck.op_type} node {stuck.name!r} reads a value that nothing makes. "
            "Export the model again."
        )
    return ordered


def _random_operators(model: ModelProto) -> set[str]:
    """These, and the model's own functions that call them, differ each time even with constant inputs."""
    random = set(_RANDOM)
    while callers := {f.name for f in model.functions if _calls(f.node, random)} - random:
        random |= callers
    return random


def _calls(nodes: Iterable[NodeProto], operators: set[str]) -> bool:
    return any(node.op_type in operators for node in nested_nodes(nodes))


def _varying(nodes: list[Node], inputs: Iterable[str], random: set[str]) -> set[str]:
    varying = set(inputs)
    for node in nodes:
        if not varying.isdisjoint(node.reads) or _calls([node.proto], random):
            varying.update(node.writes)
    return varying
