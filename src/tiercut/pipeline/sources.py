"""The source behind a function: its own, and that of the helpers and constants that it names."""

import ast
import functools
import importlib.util
import linecache
import sys
from collections.abc import Iterator, Set
from pathlib import Path
from types import FunctionType
from typing import Any

Globals = dict[str, Any]

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IGNORED_FIELDS = ("kind", "type_comment", "ctx")
_EVERYTHING = "*"


def statements_behind(function: FunctionType) -> list[str]:
    """Empty if there is no source. Imports are followed into the function's own folder only."""
    code, scope = function.__code__, function.__globals__
    own = _functions(_tree(code.co_filename, scope)).get((code.co_name, code.co_firstlineno), [])
    names = {name for node in own for name in _free_names(node)} - {*code.co_freevars}
    search = _Search(Path(code.co_filename).resolve().parent)
    search.follow(names, code.co_filename, scope)
    return [*map(_statement_text, own), *search.found]


class _Search:
    def __init__(self, folder: Path) -> None:
        self.found: list[str] = []
        self._folder = folder
        self._seen: set[tuple[str, str]] = set()

    def follow(self, names: Set[str], file: str, scope: Globals) -> None:
        bindings = _bindings(_tree(file, scope))
        for name in sorted(bindings if _EVERYTHING in names else names):
            if (file, name) not in self._seen:
                self._seen.add((file, name))
                for statement in bindings.get(name) or bindings.get(_EVERYTHING, []):
                    self._take(statement, name, file, scope)

    def _take(self, statement: ast.stmt, name: str, file: str, scope: Globals) -> None:
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            self.found.append(_statement_text(statement))
            self.follow(_free_names(statement), file, scope)
            return
        for alias in statement.names:
            if _bound_by(alias) in (name, _EVERYTHING):
                module, member = _origin(statement, alias, name, scope)
                self._enter(module, member)

    def _enter(self, module_name: str, member: str) -> None:
        module = sys.modules.get(module_name)
        file = getattr(module, "__file__", None) or ""
        path, top = Path(file).resolve(), module_name.partition(".")[0]
        is_own = path.parent == self._folder or path.is_relative_to(self._folder / top)
        if is_own and path.suffix == ".py":
            self.follow({member}, file, vars(module))
        else:
            self.found.append(f"{module_name}.{member}")


def _origin(statement: ast.stmt, alias: ast.alias, name: str, scope: Globals) -> tuple[str, str]:
    """The module that an imported name comes from, and its name there."""
    if not isinstance(statement, ast.ImportFrom):
        return alias.name, _EVERYTHING
    written = "." * statement.level + (statement.module or "")
    module = importlib.util.resolve_name(written, scope.get("__package__"))
    member = name if alias.name == _EVERYTHING else alias.name
    is_module = getattr(scope.get(name), "__name__", None) == f"{module}.{member}"
    return (f"{module}.{member}", _EVERYTHING) if is_module else (module, member)


def _tree(file: str, scope: Globals) -> ast.Module:
    linecache.checkcache(file)
    return _parse("".join(linecache.getlines(file, scope)))


@functools.lru_cache(maxsize=32)
def _parse(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:  # a notebook's cell with magic in it
        return ast.Module([], [])


@functools.lru_cache(maxsize=32)
def _functions(tree: ast.Module) -> dict[tuple[str, int], list[ast.AST]]:
    """By name and first line, as their code objects give them."""
    functions: dict[tuple[str, int], list[ast.AST]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first_line = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            functions.setdefault((getattr(node, "name", "<lambda>"), first_line), []).append(node)
    return functions


@functools.lru_cache(maxsize=32)
def _bindings(tree: ast.Module) -> dict[str, list[ast.stmt]]:
    """For each name, the module's statements that set it. What runs only in a script is left out."""
    bindings: dict[str, list[ast.stmt]] = {}
    for statement in tree.body:
        if not (isinstance(statement, ast.If) and "__name__" in _free_names(statement.test)):
            for name in dict.fromkeys(_names_set(statement)):
                bindings.setdefault(name, []).append(statement)
    return bindings


def _names_set(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _SCOPES):
        yield node.name
    elif isinstance(node, ast.alias):
        yield _bound_by(node)
    elif isinstance(getattr(node, "ctx", None), ast.Store):  # `LIMITS["width"] = 3` sets LIMITS
        yield from (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
    elif method := _method_called(node):
        yield from _free_names(method)  # and so may `LIMITS.update(width=3)`
    else:
        for child in ast.iter_child_nodes(node):
            yield from _names_set(child)


def _method_called(node: ast.AST) -> ast.Attribute | None:
    match node:
        case ast.Expr(ast.Call(ast.Attribute() as method)):
            return method
    return None


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


@functools.lru_cache(maxsize=1024)
def _free_names(node: ast.AST) -> frozenset[str]:
    nodes = list(_walk(node))
    names = [each for each in nodes if isinstance(each, ast.Name)]
    local = {each.id for each in names if isinstance(each.ctx, ast.Store)}
    local |= {each.arg for each in nodes if isinstance(each, ast.arg)}
    local -= {name for each in nodes if isinstance(each, ast.Global) for name in each.names}
    return frozenset(each.id for each in names) - local


def _walk(node: Any) -> Iterator[ast.AST]:
    if isinstance(node, ast.AST):
        yield node
    for _, child in _children(node):
        yield from _walk(child)


def _text(node: Any) -> str:
    """Not `ast.dump` or `ast.unparse`, whose output changes between versions of Python."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST | list):
        return ascii(node)
    return f"{type(node).__name__}({','.join(f'{key}={_text(child)}' for key, child in _children(node))})"


_statement_text = functools.lru_cache(maxsize=1024)(_text)  # tasks share helpers


def _children(node: Any) -> list[tuple[Any, Any]]:
    if isinstance(node, list):
        return list(enumerate(node))
    if not isinstance(node, ast.AST):
        return []
    fields = ((key, _kept(node, key, value)) for key, value in sorted(ast.iter_fields(node)))
    return [(key, value) for key, value in fields if key not in _IGNORED_FIELDS and value not in (None, [])]


def _kept(node: ast.AST, key: str, value: Any) -> Any:
    if isinstance(node, ast.JoinedStr):  # Python 3.12 leaves empty pieces in an f-string
        return [piece for piece in value if getattr(piece, "value", None) != ""]
    if key == "decorator_list":  # the pin is hashed anyway, however it was given
        return [each for each in value if getattr(getattr(each, "func", each), "attr", "") != "task"]
    if key == "body" and isinstance(node, _SCOPES) and ast.get_docstring(node) is not None:
        return value[1:]
    return value
