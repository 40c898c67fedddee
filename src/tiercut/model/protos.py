"""Walking ONNX's messages, into the bodies of If, Loop and Scan too."""

from collections.abc import Iterable, Iterator

from onnx import GraphProto, ModelProto, NodeProto, TensorProto


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    yield from nested_nodes(model.graph.node)
    for function in model.functions:
        yield from nested_nodes(function.node)


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for sparse in model.graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in all_nodes(model):
        for graph in subgraphs(node):
            yield from graph.initializer
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            yield from attribute.tensors


def rename(nodes: Iterable[NodeProto], names: dict[str, str]) -> None:
    for node in nested_nodes(nodes) if names else ():
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]


def weight_names(graph: GraphProto) -> set[str]:
    return {each.name for each in graph.initializer} | {each.values.name for each in graph.sparse_initializer}


def reads(node: NodeProto) -> tuple[str, ...]:
    """What a node needs: its inputs, and the outer values that its subgraphs read."""
    outer = [name for graph in subgraphs(node) for name in _outer_values(graph)]
    return tuple(name for name in dict.fromkeys([*node.input, *outer]) if name)


def _outer_values(graph: GraphProto) -> list[str]:
    own = weight_names(graph).union((each.name for each in graph.input), *(n.output for n in graph.node))
    needed = [name for node in graph.node for name in reads(node)] + [each.name for each in graph.output]
    return [name for name in needed if name not in own]
