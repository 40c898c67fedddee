"""The nodes and edges of a DOT file, with subgraphs flattened and default attributes applied."""

import re
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import pyparsing
from pydot.dot_parser import GraphParser

from tiercut.errors import InputError

Attributes = dict[str, str]
Statement = Mapping[str, Any]

# The parser reads some 10 kB a second, and each level of braces doubles its time.
MAX_KB, MAX_NESTING = 300, 5
MAX_EDGES = 100_000


class Drawing:
    def __init__(self, text: str) -> None:
        self.nodes: dict[str, Attributes] = {}
        self.edges: list[tuple[str, str, Attributes]] = []
        self._declared: dict[str, None] = {}  # in file order
        self._take(_parse(text), {"node": {}, "edge": {}, "graph": {}})
        # A name in an edge declares a node in DOT, but without a size it is likely a slip of the pen.
        named = [name for name in self.nodes if name not in self._declared and "size" in self.nodes[name]]
        self.nodes = {name: self.nodes[name] for name in [*self._declared, *named]}

    def _take(self, graph: Statement, defaults: dict[str, Attributes]) -> list[str]:
        """Add a graph's or a subgraph's statements, and return the nodes that they name."""
        defaults, names = dict(defaults), []
        for statement in _statements(graph):
            attributes = _attributes(statement)
            if statement["type"] == "edge":
                names += self._take_edge(statement, defaults, defaults["edge"] | attributes)
            elif statement["type"] != "node":
                names += self._take(statement, defaults)
            elif (kind := statement["name"].lower()) in defaults:
                defaults[kind] = defaults[kind] | attributes
            else:
                names.append(self._take_node(statement["name"], defaults, attributes))
        return list(dict.fromkeys(names))

    def _take_node(self, written: str, defaults: dict[str, Attributes], attributes: Attributes) -> str:
        name = _unquoted(written)
        self.nodes[name] = self.nodes.get(name, defaults["node"]) | attributes
        if attributes:
            self._declared[name] = None
        return name

    def _take_edge(
        self, edge: Statement, defaults: dict[str, Attributes], attributes: Attributes
    ) -> list[str]:
        parents, children = (
            [self._take_node(end, defaults, {})] if isinstance(end, str) else self._take(end, defaults)
            for end in edge["points"]
        )
        if len(self.edges) + len(parents) * len(children) > MAX_EDGES:
            raise InputError(
                f"it has more than the {MAX_EDGES:,} edges that DOT may have. Use tiercut's JSON"
            )
        self.edges += [(parent, child, attributes) for parent in parents for child in children]
        return parents + children


def _parse(text: str) -> Statement:
    _check_size(text)
    try:
        first, *others = GraphParser.parser.parse_string(text, parse_all=True)
    except pyparsing.ParseBaseException as error:
        place = f"line {error.lineno}, column {error.col}"
        raise InputError(f"it is not JSON or XML, and as DOT it breaks at {place}") from None
    if others or first.get_type() != "digraph":
        raise InputError("a DOT file must hold one digraph, so that its edges have a direction")
    graph: Statement = first.obj_dict
    return graph


def _check_size(text: str) -> None:
    if len(text) > MAX_KB * 1000:
        raise InputError(f"it is larger than the limit of {MAX_KB} kB for DOT. Use tiercut's JSON")
    braces = re.findall(r'"(?:[^"\\]|\\.)*"|([{}])', text)
    if max(accumulate({"{": 1, "}": -1, "": 0}[brace] for brace in braces), default=0) > MAX_NESTING:
        raise InputError(f"its braces nest deeper than the limit of {MAX_NESTING}. Flatten the subgraphs")


def _statements(graph: Statement) -> list[Statement]:
    listed = [
        each for kind in ("nodes", "edges", "subgraphs") for same in graph[kind].values() for each in same
    ]
    return sorted(listed, key=lambda statement: statement["sequence"])


def _attributes(statement: Statement) -> Attributes:
    return {_unquoted(key).lower(): _unquoted(value or "") for key, value in statement["attributes"].items()}


def _unquoted(written: str) -> str:
    """Also drops the port of `node:port`."""
    quoted = re.match(r'"((?:[^"\\]|\\.)*)"', written, re.DOTALL)
    return quoted[1].replace('\\"', '"') if quoted else written.partition(":")[0]
