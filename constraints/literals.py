import re

_SYNTAX = re.compile(r"[\\.+*?()|\[\]{}^$#&~-]")


def literal(text: str) -> str:
    """A regex for a text. Python's own escapes more than Rust's syntax allows."""
    return _SYNTAX.sub(r"\\\g<0>", text)
