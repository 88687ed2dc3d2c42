r"""JavaScript's patterns, in a spelling that the validator and the mask both read as it does.

Its lenient syntax makes text of whatever is no operator. Rust's refuses much of that, and gives
some of it a meaning: brackets and && inside a class, or \< outside one.
"""

import re
from collections.abc import Iterator

_ESCAPE = (
    r"\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}"
    r"|[ux]\{[0-9a-fA-F]+\}|x[0-9a-fA-F]{2}|c[a-zA-Z]|[pP]\{[^}]*\}|k<\w+>|0[0-7]{0,2}|.)"
)
_PIECE = re.compile(rf"{_ESCAPE}|\[(?:\\.|[^\]\\])*\]|\{{\d+(?:,\d*)?\}}|.", re.DOTALL)
_MEMBER = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_SET = re.compile(r"\\(?:[dDwWsS]|[pP]\{.*\})")
_ASSERTION_OR_REFERENCE = re.compile(r"\\(?:[bB1-9]|k<\w+>)")
_CONTROLS = {"t": "\t", "n": "\n", "v": "\v", "f": "\f", "r": "\r", "b": "\b"}
# Python's anchors. JavaScript would read letters, which no author means.
_WHOLE = {r"\A": "^", r"\Z": "$", r"\z": "$", "[^]": r"[\s\S]", "[]": r"[^\s\S]"}
_SURROGATES = range(0xD800, 0xE000)
_SYNTAX = re.compile(r"[\\.+*?()|\[\]{}^$#&~-]")


def portable(pattern: str) -> str:
    """What is wrong in JavaScript too, such as an open group, stays wrong."""
    return "".join(map(_piece, _PIECE.findall(pattern)))


def _piece(piece: str) -> str:
    if piece in _WHOLE:
        return _WHOLE[piece]
    if piece in ("{", "}", "]"):
        return f"\\{piece}"
    if len(piece) == 1 or _SET.fullmatch(piece) or _ASSERTION_OR_REFERENCE.fullmatch(piece):
        return piece
    if piece[0] == "[":
        negated = piece[1] == "^"
        members = "".join(_members(_MEMBER.findall(piece[1 + negated : -1])))
        return f"[{'^' * negated}{members}]" if members else _WHOLE["[^]" if negated else "[]"]
    if piece[0] == "\\":
        code = _code(piece)
        if chr(code) in ".+*?()|[]{}^$":
            return f"\\{chr(code)}"
        return _WHOLE["[]"] if code in _SURROGATES else _spelled(code, "\\")
    return piece


def _members(pieces: list[str]) -> Iterator[str]:
    at = 0
    while at < len(pieces):
        low, *rest = pieces[at : at + 3]
        is_range = len(rest) == 2 and rest[0] == "-"
        if is_range and not (_SET.fullmatch(low) or _SET.fullmatch(rest[1])):
            yield _range(_code(low), _code(rest[1]))
        else:  # Beside a set such as \w, a dash is a dash.
            for piece in [low, *rest] if is_range else [low]:
                yield piece if _SET.fullmatch(piece) else _range(_code(piece), _code(piece))
        at += 3 if is_range else 1


def _range(low: int, high: int) -> str:
    """No text here holds half a surrogate pair."""
    if low in _SURROGATES and high in _SURROGATES:
        return ""
    low = _SURROGATES.stop if low in _SURROGATES else low
    high = _SURROGATES.start - 1 if high in _SURROGATES else high
    return "-".join(_spelled(code, r"\[]^-") for code in dict.fromkeys([low, high]))


def _code(piece: str) -> int:
    """Of the one character that a piece stands for."""
    if len(piece) == 1:
        return ord(piece)
    kind, rest = piece[1], piece[2:]
    if kind == "0":
        return int(piece[1:], 8)
    if not rest:
        return ord(_CONTROLS.get(kind, kind))
    if kind == "c":
        return ord(rest) % 32
    if "\\u" in rest:
        return ord(bytes.fromhex(rest.replace("\\u", "")).decode("utf-16-be"))
    return min(int(rest.strip("{}"), 16), 0x10FFFF) if kind in "ux" else ord(kind)


def _spelled(code: int, operators: str) -> str:
    character = chr(code)
    is_plain = code >= 0x20 and character not in f"{operators}&~\x7f"
    return character if is_plain else f"\\x{code:02x}"


def literal(text: str) -> str:
    """A regex for a text. Python's own escapes more than Rust's syntax allows."""
    return _SYNTAX.sub(r"\\\g<0>", text)
