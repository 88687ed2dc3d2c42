"""Images in a conversation whose contents are strings.

Each is a secret mark in its message's text, so it keeps its place however messages are joined or
moved. A template that takes images in that role gets a part for it, and writes its placeholder.
Anywhere else the mark comes through as text, and the image is shown right there.
"""

import re
import secrets
from collections.abc import Callable
from typing import Any

from tokenizers_ext.errors import ChatTemplateError


class ImageMarks:
    def __init__(
        self, placeholder: str, frame: tuple[str, str], spell: Callable[[int], str]
    ) -> None:
        """`spell` gives the text that takes the placeholder's place, by the image's number."""
        self.placeholder, self._frame, self._spell = placeholder, frame, spell
        # Digits come through tojson, repr and changes of case as they are.
        self._in_text, self._after_part = (str(10**14 + secrets.randbelow(10**14)) for _ in "ab")
        self._marks = re.compile(rf"{self._in_text}(\d{{7}})")
        self._labels = re.compile(rf"{self._after_part}(\d{{7}})")

    def mark(self, number: int) -> str:
        return f"{self._in_text}{number:07}"

    def numbers_in(self, content: str) -> list[int]:
        return list(map(int, self._marks.findall(content)))

    def as_parts(self, content: str) -> list[dict[str, Any]]:
        """A label follows each image, since a placeholder does not say which one it is."""
        parts = []
        for index, piece in enumerate(self._marks.split(content)):
            if index % 2:
                parts += [{"type": "image"}, {"type": "text", "text": self._after_part + piece}]
            elif piece:
                parts.append({"type": "text", "text": piece})
        return parts

    def spelled_out(self, rendered: str) -> tuple[str, list[int]]:
        """With the numbers of the images that it shows, in their order."""
        labels = self._labels.findall(rendered)
        if len(labels) != rendered.count(self.placeholder):
            raise ChatTemplateError("The model's chat template does not mark each image once.")
        labelled, shown = iter(labels), []

        def spelled(found: re.Match[str]) -> str:
            shown.append(int(found[1] or next(labelled)))
            text = self._spell(shown[-1])
            return text.join(self._frame) if found[1] else text

        either = f"{self._marks.pattern}|{re.escape(self.placeholder)}"
        return re.sub(either, spelled, self._labels.sub("", rendered)), shown
