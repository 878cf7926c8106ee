"""Parses JDL text into a tree."""

import functools
import re
from importlib import resources
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from drmon.caps.errors import CapsError, JdlSyntaxError
from drmon.caps.operators import ERROR, UNDEFINED, Scalar
from drmon.caps.tree import DEPTH_LIMIT, Ad, Constant, Name, Node, Operation, Span

#: The longest text that is parsed, in characters.
SIZE_LIMIT = 2**20
TOKEN_LIMIT = 50_000

_KEYWORDS: dict[str, Scalar] = {
    "true": True,
    "false": False,
    "undefined": UNDEFINED,
    "error": ERROR,
}
_ALIASES = {"is": "=?=", "isnt": "=!="}
_OPERATORS = {"conditional": "?", "any": "||", "all": "&&", "items": "{}", "subscript": "[]"}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_CHARACTER = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)|.", re.S)
_ESCAPES = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_TOO_DEEP = f"this is nested more than {DEPTH_LIMIT} deep"


def parse(text: str) -> Node:
    if len(text) > SIZE_LIMIT:
        raise CapsError(f"the text is over the limit of {SIZE_LIMIT:,} characters")
    reader = _parser().parse_interactive(text)
    opened: list[Token] = []
    previous = None
    try:
        for count, token in enumerate(reader.lexer_thread.lex(reader.parser_state)):  # type: ignore[no-untyped-call]
            if count == TOKEN_LIMIT:
                raise CapsError(f"the text is over the limit of {TOKEN_LIMIT:,} words and signs")
            reader.feed_token(token)
            previous = token
            if token in _CLOSERS:
                opened.append(token)
            elif token in _CLOSERS.values():
                opened.pop()
            if len(opened) > DEPTH_LIMIT:
                raise JdlSyntaxError(_TOO_DEEP, text, token.start_pos)
        tree = reader.feed_eof(previous)  # type: ignore[no-untyped-call]
    except UnexpectedInput as error:
        raise _syntax_error(error, text, previous, opened) from None
    return _build(tree, text, 0)


def parse_quoted(text: str, written: Span) -> Node:
    """Parse an expression held in a string. An error gives its position in the outer text."""
    try:
        return parse(text)
    except JdlSyntaxError as error:
        offset, literal = written.start, written.source[written.start : written.end]
        if _unescaped(literal[1:-1]) == text:
            places = [found.start() for found in _CHARACTER.finditer(literal, 1)]
            offset += places[error.offset]
        problem = f"within the string, {error.problem}"
        raise JdlSyntaxError(problem, written.source, offset) from None


@functools.cache
def _parser() -> Lark:
    grammar = resources.files(__package__).joinpath("jdl.lark").read_text("utf-8")
    return Lark(grammar, parser="lalr", propagate_positions=True)


def _syntax_error(
    error: UnexpectedInput, text: str, previous: Token | None, opened: list[Token]
) -> JdlSyntaxError:
    token = error.token if isinstance(error, UnexpectedToken) else None
    if token is not None and token.type == "$END":
        if previous is None:
            return JdlSyntaxError("there is no expression", text, 0)
        if opened:
            last = opened[-1]
            return JdlSyntaxError(f"this '{last}' is never closed", text, last.start_pos or 0)
        return JdlSyntaxError(f"the text ends after '{previous}'", text, previous.end_pos or 0)
    offset = error.pos_in_stream or 0
    found = str(token or text[offset])
    if "\0" in text:
        problem = "this is binary or UTF-16; save it as UTF-8 text"
    elif found == '"':
        problem = "this string is never closed"
    elif text[offset - 1 : offset + 1] == "/*":
        problem, offset = "this comment is never closed", offset - 1
    else:
        problem = f"unexpected {found[:30]!r}{_hint(found, previous, opened, offset)}"
    return JdlSyntaxError(problem, text, offset)


def _hint(found: str, previous: Token | None, opened: list[Token], offset: int) -> str:
    closes = found in _CLOSERS.values()
    if closes and not opened:
        return ", which closes nothing"
    if opened and (_CLOSERS[opened[-1]] != found if closes else found == ";" and opened[-1] != "["):
        return f"; the '{opened[-1]}' on line {opened[-1].line} is still open"
    if found == "=":
        return "; compare with ==, >= or <=, and end each attribute with ;"
    if found in "\u201c\u201d\u201e":
        return '; write a plain "'
    if found.lower() in ("and", "or"):
        return "; write && or ||"
    if previous is not None and found.isidentifier():
        if previous.type == "NUMBER" and previous.end_pos == offset:
            return "; a number takes no unit"
        return "; is a ; or an operator missing before it?"
    return ""


def _build(tree: Tree[Token], text: str, depth: int) -> Node:
    span = Span(text, tree.meta.start_pos, tree.meta.end_pos)
    if depth > DEPTH_LIMIT:
        raise JdlSyntaxError(_TOO_DEEP, text, span.start)
    parts: list[Any] = tree.children
    if tree.data == "ad":
        bindings = parts[0].children if parts else []
        pairs = [(_key(b.children[0]), _build(b.children[1], text, depth + 1)) for b in bindings]
        last = dict(pairs)
        return Ad(span, last, tuple(pair for pair in pairs if last[pair[0]] is not pair[1]))
    words = [part for part in parts if isinstance(part, Token)]
    operands = tuple(_build(part, text, depth + 1) for part in parts if isinstance(part, Tree))
    match tree.data:
        case "number":
            return Constant(span, _number(words[0], span))
        case "string":
            return Constant(span, "".join(_unescaped(word[1:-1]) for word in words))
        case "name" if words[0].lower() in _KEYWORDS:
            return Constant(span, _KEYWORDS[words[0].lower()])
        case "name":
            return Name(span, _key(words[0]))
        case "select":
            return Operation(span, "[]", (*operands, Constant(span, _key(words[0]))))
        case "call":
            name = words[0].lower()
            is_conditional = name == "ifthenelse" and len(operands) == 3
            return Operation(span, "?" if is_conditional else name, operands)
        case "unary" | "binary":
            return Operation(span, _ALIASES.get(words[0].lower(), str(words[0])), operands)
    return Operation(span, _OPERATORS[tree.data], operands)


def _key(name: str) -> str:
    return name.strip("'").lower()


def _number(word: str, span: Span) -> int | float:
    is_hex = word[:2].lower() == "0x"
    if len(word) < 100:
        number = int(word, 16) if is_hex else int(word) if word.isdigit() else float(word)
        if number < (2**63 if isinstance(number, int) else float("inf")):
            return number
    raise JdlSyntaxError("this number is too large", span.source, span.start)


def _unescaped(text: str) -> str:
    def decode(found: re.Match[str]) -> str:
        if (escape := found[1]) is None:
            return found[0]
        return chr(int(escape, 8)) if escape[0] in "01234567" else _ESCAPES.get(escape, escape)

    return _CHARACTER.sub(decode, text) if "\\" in text else text
