"""`n_indent` and `t_max_predict_ms`, which end a reply at a line."""

import re

_LINE_END = re.compile(r"(?<=\n)")


class Lines:
    """Where an editor wants a completion to end: at a line with too little indent, or late."""

    def __init__(self, least_indent: int) -> None:
        self._least_indent = least_indent
        self._indent: str | None = None
        """Of a new line that has nothing else yet. It is held back."""
        self.has_ended = False

    def push(self, text: str, *, is_late: bool) -> str:
        """What may be shown of it."""
        shown = ""
        for piece in filter(None, _LINE_END.split(text)):
            if self._indent is not None:
                piece, self._indent = self._indent + piece, None
                if not (rest := piece.lstrip(" \t")):
                    self._indent = piece
                    continue
                self.has_ended = len(piece) - len(rest) < self._least_indent
            if not self.has_ended:
                shown += piece
            if piece.endswith("\n"):
                self._indent, self.has_ended = "", self.has_ended or is_late
            if self.has_ended:
                break
        return shown

    def flush(self) -> str:
        return self._indent or ""
