"""Nodes on both sides of a cut that keep ONNX Runtime's arithmetic as it is in the whole model.

On a CPU it computes float16 in float32 and does not round in between, so such a tensor crosses as float32.
On x86 it picks integer kernels only where it sees an int8 QuantizeLinear with its one DequantizeLinear, so
each side gets the half that the cut took away. Neither seam changes a value.
"""

from collections import Counter
from collections.abc import Iterable

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from tiercut.model.model import Model
from tiercut.model.protos import rename

_INSIDE = "tiercut.inside/"


class Seams:
    """The seams of those of `types` that need one. `types` then holds what really crosses."""

    def __init__(self, model: Model, types: dict[str, ValueInfoProto]) -> None:
        flow = model.flow
        readers = Counter(name for node in flow.steps for name in node.reads)
        kinds = {name: types[name].type.tensor_type.elem_type for name in types}
        inner = {name: flow.maker(name) for name in types.keys() - {*flow.inputs, *flow.outputs}}
        self._widened = {name for name in inner if kinds[name] == TensorProto.FLOAT16}
        self._quantisers = {
            name: maker
            for name, maker in inner.items()
            if maker and maker.op_type == "QuantizeLinear"
            if kinds[name] == TensorProto.INT8 and readers[name] == 1
            if flow.varying.isdisjoint(maker.input[1:])
        }
        self.types = {
            name: _as_float32(each) if name in self._widened else each for name, each in types.items()
        }

    def constants(self, names: Iterable[str]) -> list[str]:
        """What the seams of these tensors read besides them."""
        return [
            each for name in names if name in self._quantisers for each in self._quantisers[name].input[1:]
        ]

    def sew(self, graph: GraphProto) -> None:
        inputs = [each.name for each in graph.input if self._has(each.name)]
        outputs = [each.name for each in graph.output if self._has(each.name)]
        rename(graph.node, {name: _INSIDE + name for name in inputs + outputs})
        for name in inputs:
            _insert(graph, self._seam(name, name, _INSIDE + name, TensorProto.FLOAT16))
        for name in outputs:
            graph.node.extend(self._seam(name, _INSIDE + name, name, TensorProto.FLOAT))

    def _has(self, name: str) -> bool:
        return name in self._widened or name in self._quantisers

    def _seam(self, name: str, source: str, target: str, float_type: int) -> list[NodeProto]:
        if name in self._widened:
            return [helper.make_node("Cast", [source], [target], to=float_type)]
        original, real, copy = self._quantisers[name], f"tiercut.real/{name}", f"tiercut.copy/{name}"
        scaling = original.input[1:]
        back = NodeProto(op_type="DequantizeLinear", input=[source, *scaling], output=[real])
        again = NodeProto(op_type="QuantizeLinear", input=[copy, *scaling], output=[target])
        back.domain = again.domain = original.domain
        back.attribute.extend(each for each in original.attribute if each.name in ("axis", "block_size"))
        again.attribute.extend(original.attribute)
        # A sum of one is a copy. Without it, ONNX Runtime would see that the pair cancels, and drop it.
        return [back, helper.make_node("Sum", [real], [copy]), again]


def _as_float32(value: ValueInfoProto) -> ValueInfoProto:
    widened = ValueInfoProto(name=value.name, type=value.type)
    widened.type.tensor_type.elem_type = TensorProto.FLOAT
    return widened


def _insert(graph: GraphProto, nodes: list[NodeProto]) -> None:
    """Put nodes after whatever makes their constants, so that the graph stays in order."""
    makers = [at for at, node in enumerate(graph.node, 1) if not set(node.output).isdisjoint(nodes[0].input)]
    for at, node in enumerate(nodes, max(makers, default=0)):
        graph.node.insert(at, node)
