"""Real English that every Python has: the paragraphs of its language reference."""

from pydoc_data.topics import topics as _pages

_WORDS = range(15, 90)


def topics() -> list[list[str]]:
    """No paragraph comes twice."""
    seen, found = set[str](), []
    for _, page in sorted(_pages.items()):
        paragraphs = dict.fromkeys(" ".join(text.split()) for text in page.split("\n\n"))
        found.append([p for p in paragraphs if _is_prose(p) and p not in seen])
        seen.update(paragraphs)
    return found


def _is_prose(text: str) -> bool:
    return len(text.split()) in _WORDS and text[0].isupper() and text.endswith(".")
