"""The manual's pages and their code blocks."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page.stem}-{self.line}"

    @property
    def is_marked(self):
        return bool(re.match(r"(#|//) Not run by the tests", self.code))


def blocks(page):
    text = page.read_text("utf-8")
    return [
        Block(page, text.count("\n", 0, own.start()) + 1, own[2], textwrap.dedent(own[3]))
        for own in _FENCE.finditer(text)
    ]


def prose(page):
    return _FENCE.sub("", page.read_text("utf-8"))


def to_run(*languages):
    """Those of clients.md need other people's packages, so `tests/clients` runs them."""
    own = (block for page in PAGES if page.stem != "clients" for block in blocks(page))
    return [block for block in own if block.language in languages and not block.is_marked]
