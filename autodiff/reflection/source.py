"""The syntax tree of a function. Source counts only if it compiles to the code that is running."""

import __future__

import ast
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache, reduce
from operator import or_
from types import CodeType, FunctionType
from typing import Any, NamedTuple
from weakref import finalize

Definition = ast.FunctionDef | ast.Lambda

_FUTURE_FLAGS = reduce(
    or_, [getattr(__future__, name).compiler_flag for name in __future__.all_feature_names]
)
_COMPARED = "co_code co_names co_varnames co_freevars co_cellvars co_argcount co_kwonlyargcount".split()


class Source(NamedTuple):
    """A function's definition, and the statement of its module that holds it."""

    definition: Definition
    statement: ast.stmt


def compile_like(statements: list[ast.stmt], code: CodeType) -> CodeType:
    """Compile statements as the module of `code` was compiled."""
    flags = code.co_flags & _FUTURE_FLAGS | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with warnings.catch_warnings(action="ignore"):  # they were given when the module was imported
        return compile(ast.Module(statements, []), code.co_filename, "exec", flags, dont_inherit=True)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from codes_in(constant)


def _is_same(a: Any, b: Any) -> bool:
    if not (isinstance(a, CodeType) and isinstance(b, CodeType)):
        return type(a) is type(b) and (a == b if type(a) is frozenset else repr(a) == repr(b))
    is_alike = all(getattr(a, name) == getattr(b, name) for name in _COMPARED)
    is_placed = list(a.co_positions()) == list(b.co_positions()) and len(a.co_consts) == len(b.co_consts)
    return is_alike and is_placed and all(map(_is_same, a.co_consts, b.co_consts))


@lru_cache(maxsize=16)
def _parse(text: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text).body


def first_line(node: ast.stmt | ast.expr) -> int:
    return min([node.lineno, *[decorator.lineno for decorator in getattr(node, "decorator_list", ())]])


def _holds(node: ast.Lambda, code: CodeType) -> bool:
    body: Any = node.body
    spans = [span for span in code.co_positions() if span[2] is not None and span[2:] != (0, 0)]
    first, last = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return any(first <= (line, start) and (end_line, end) <= last for line, end_line, start, end in spans)


def _definition_in(statement: ast.stmt, code: CodeType) -> Definition | None:
    found: list[Any] = [node for node in ast.walk(statement) if isinstance(node, Definition)]
    found = [node for node in found if first_line(node) == code.co_firstlineno]
    found = [node for node in found if getattr(node, "name", "<lambda>") == code.co_name]
    if code.co_name == "<lambda>":
        names = code.co_varnames[: code.co_argcount]
        found = [n for n in found if tuple(a.arg for a in n.args.posonlyargs + n.args.args) == names]
        found = [n for n in found if len(found) == 1 or _holds(n, code)]
    return found[0] if len(found) == 1 else None


_sources: dict[int, Source | None] = {}  # code objects from different files may be equal, so they go by id


def source_of(function: FunctionType) -> Source | None:
    """None if the source is gone, has changed since the function was made, or is ambiguous."""
    code = function.__code__
    if id(code) not in _sources:
        _sources[id(code)] = _read(function)
        finalize(code, _sources.pop, id(code), None)
    return _sources[id(code)]


def _read(function: FunctionType) -> Source | None:
    code = function.__code__
    for _ in range(2):
        if source := _find(code, "".join(linecache.getlines(code.co_filename, function.__globals__))):
            return source
        linecache.checkcache(code.co_filename)  # the module may have been edited and imported again
    return None


def _find(code: CodeType, text: str) -> Source | None:
    try:
        module: list[Any] = _parse(text)
        statement = next(s for s in module if first_line(s) <= code.co_firstlineno <= s.end_lineno)
        # How a method call is compiled depends on what the module imports. A notebook compiles each
        # statement by itself.
        imports = [
            s for s in module if s is not statement and not isinstance(s, ast.FunctionDef | ast.ClassDef)
        ]
        for statements in (sorted([*imports, statement], key=first_line), [statement]):
            if any(_is_same(code, other) for other in codes_in(compile_like(statements, code))):
                definition = _definition_in(statement, code)
                return Source(definition, statement) if definition else None
    except (SyntaxError, ValueError, StopIteration):
        pass
    return None
