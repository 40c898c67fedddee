"""The nodes and edges of a DOT file, with subgraphs flattened and default attributes applied."""

import re
from collections.abc import Mapping
from itertools import accumulate, chain
from typing import Any

import pyparsing
from pydot.dot_parser import GraphParser

from tiercut.errors import InputError

Attributes = dict[str, str]
Arrow = tuple[str, str, Attributes]
Statement = Mapping[str, Any]

# The parser reads some 10 kB a second, and each level of braces doubles its time.
MAX_KB, MAX_NESTING = 300, 5
MAX_EDGES = 100_000

_QUOTED = r'"(?:[^"\\]|\\[\s\S])*"'
_PROSE = rf"{_QUOTED}|//.*|(?m:^)#.*|/\*[\s\S]*?(?:\*/|\Z)"
_DIGITS_THEN_LETTERS = r"(?<![\w.])-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]\d|[^\W\d])[\w.]*"


class Drawing:
    def __init__(self, text: str) -> None:
        self.nodes: dict[str, Attributes] = {}
        self.edges: list[Arrow] = []
        self._declared: dict[str, None] = {}  # in file order
        self._subgraphs: dict[str, tuple[dict[str, Attributes], list[str]]] = {}  # which may be opened again
        graph = _parse(re.sub(r"\r\n?", "\n", text))  # a comment ends with its line
        self._take({**graph, "name": ""}, {"node": {}, "edge": {}, "graph": {}})
        self.nodes = {name: self.nodes[name] for name in self._declared | self.nodes}
        if graph["strict"]:
            self.edges = _merged(self.edges)

    def is_declared(self, name: str) -> bool:
        """Whether a node has a statement of its own, and is not just named by an edge."""
        return name in self._declared

    def _take(self, graph: Statement, defaults: dict[str, Attributes]) -> list[str]:
        """Add a graph's or a subgraph's statements, and return the nodes that they name."""
        own, names = self._subgraphs.setdefault(name, ({}, [])) if (name := graph.get("name")) else ({}, [])
        defaults = {kind: inherited | own.get(kind, {}) for kind, inherited in defaults.items()}
        for statement in _statements(graph):
            attributes = _attributes(statement)
            if statement["type"] == "edge":
                names += self._take_edge(statement, defaults, defaults["edge"] | attributes)
            elif statement["type"] != "node":
                names += self._take(statement, defaults)
            elif (kind := statement["name"].lower()) in defaults:
                defaults[kind], own[kind] = defaults[kind] | attributes, own.get(kind, {}) | attributes
            else:
                names.append(self._take_node(statement["name"], defaults, attributes))
                self._declared[names[-1]] = None
        return list(dict.fromkeys(names))

    def _take_node(self, written: str, defaults: dict[str, Attributes], attributes: Attributes) -> str:
        name = _unquoted(written)
        self.nodes[name] = self.nodes.get(name, defaults["node"]) | attributes
        return name

    def _take_edge(
        self, edge: Statement, defaults: dict[str, Attributes], attributes: Attributes
    ) -> list[str]:
        parents, children = (
            [self._take_node(end, defaults, {})] if isinstance(end, str) else self._take(end, defaults)
            for end in edge["points"]
        )
        if len(self.edges) + len(parents) * len(children) > MAX_EDGES:
            raise InputError(f"it has over the {MAX_EDGES:,} edges that DOT may have. Use tiercut's JSON")
        self.edges += [(parent, child, attributes) for parent in parents for child in children]
        return parents + children


def _parse(text: str) -> Statement:
    _check_size(text)
    try:
        first, *others = GraphParser.parser.parse_string(_with_whole_words(text), parse_all=True)
    except pyparsing.ParseBaseException as error:
        place = f"line {error.lineno}, column {error.col}"
        raise InputError(f"it is not JSON or XML, and as DOT it breaks at {place}") from None
    if others or first.get_type() != "digraph":
        raise InputError("a DOT file must hold one digraph, so that its edges have a direction")
    graph: Statement = first.obj_dict
    return graph


def _with_whole_words(text: str) -> str:
    """DOT's grammar ends a number at a letter, and would read 1e9 as 1. Quotes keep such a word whole."""
    prose_or_word = rf"{_PROSE}|({_DIGITS_THEN_LETTERS})"
    return re.sub(prose_or_word, lambda match: f'"{match[1]}"' if match[1] else match[0], text)


def _merged(edges: list[Arrow]) -> list[Arrow]:
    """In a strict graph, an edge that is written again amends the first."""
    merged: dict[tuple[str, str], Attributes] = {}
    for parent, child, attributes in edges:
        merged.setdefault((parent, child), {}).update(attributes)
    return [(*pair, attributes) for pair, attributes in merged.items()]


def _check_size(text: str) -> None:
    if len(text) > MAX_KB * 1000:
        raise InputError(f"it is larger than the limit of {MAX_KB} kB for DOT. Use tiercut's JSON")
    braces = re.findall(rf"{_PROSE}|([{{}}])", text)
    if max(accumulate({"{": 1, "}": -1, "": 0}[brace] for brace in braces), default=0) > MAX_NESTING:
        raise InputError(f"its braces nest deeper than the limit of {MAX_NESTING}. Flatten the subgraphs")


def _statements(graph: Statement) -> list[Statement]:
    namesakes = (same for kind in ("nodes", "edges", "subgraphs") for same in graph[kind].values())
    return sorted(chain.from_iterable(namesakes), key=lambda statement: statement["sequence"])


def _attributes(statement: Statement) -> Attributes:
    written = statement["attributes"]
    for key, value in written.items():
        if value is None and key[:1].isdigit():
            ends = " -> ".join(map(str, statement.get("points") or [statement["name"]]))
            raise InputError(f"a number of {ends} has a comma or space before {key}. Write it as 1000.5")
    return {_unquoted(key).lower(): _unquoted(value or "") for key, value in written.items()}


def _unquoted(written: str) -> str:
    """Also drops the port of `node:port`."""
    quoted = re.match(_QUOTED, written)
    return quoted[0][1:-1].replace('\\"', '"') if quoted else written.partition(":")[0]
