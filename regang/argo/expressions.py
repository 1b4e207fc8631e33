"""Evaluates the common part of a retry strategy's `expression`, which Argo gives to Expr."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

_LONGEST = 2000
# Expr's operators that Python lacks become ones that bind as tightly, for `ast` to parse.
_SPELLINGS = {
    "&&": " and ",
    "||": " or ",
    "!": "~",
    "not": "~",
    "contains": "@",
    "startsWith": "<<",
    "endsWith": ">>",
    "matches": "|",
    "true": "True",
    "false": "False",
    "\n": " ",
}
_TOKEN = re.compile(r""""[^"]*"|'[^']*'|not\s+in\b|&&|\|\||!=?|\w+|\n""")


def _matches(text: str, pattern: str) -> bool:
    """Evaluates `matches` for alternatives of plain words. Other patterns could run for ever."""
    if re.search(r"[.^$*+?{}\[\]()]", pattern):
        raise ValueError(pattern)
    return any(word in text for word in pattern.split("|"))


_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: list.__contains__(items, item),
    ast.NotIn: lambda item, items: not list.__contains__(items, item),
    ast.MatMult: str.__contains__,
    ast.LShift: str.startswith,
    ast.RShift: str.endswith,
    ast.BitOr: _matches,
}


def holds(expression: str, variables: Mapping[str, str]) -> bool | None:
    """Evaluates an expression. Returns None if it needs a missing variable or unknown syntax."""
    if len(expression) > _LONGEST or "\\" in expression:
        return None
    spelled = _TOKEN.sub(lambda token: _SPELLINGS.get(token[0], token[0]), expression)
    try:
        return _truth(ast.parse(spelled.strip(), mode="eval").body, variables)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None


def _truth(node: ast.expr, variables: Mapping[str, str]) -> bool | None:
    if isinstance(node, ast.BoolOp):
        decisive = isinstance(node.op, ast.Or)
        parts = [_truth(each, variables) for each in node.values]
        return decisive if decisive in parts else None if None in parts else not decisive
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Invert):
        inner = _truth(node.operand, variables)
        return None if inner is None else not inner
    try:
        value = _value(node, variables)
    except KeyError, TypeError, ValueError:
        return None
    return value if isinstance(value, bool) else None


def _value(node: ast.expr, variables: Mapping[str, str]) -> Any:
    match node:
        case ast.Compare(left, [op], [right]) | ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_value(left, variables), _value(right, variables))
        case ast.Call(ast.Name("asInt" | "int"), [argument], []):
            return int(_value(argument, variables))
        case ast.Name() | ast.Attribute():
            return variables[ast.unparse(node)]
    return ast.literal_eval(node)
