"""From a file's bytes to its pages. A chat sends its files again in each turn, so they are kept."""

import hashlib
import pickle
import re
import threading
from dataclasses import dataclass
from typing import Any

from cachetools import TTLCache

from constraints.processes import OutOfTimeError, ProcessPool, WorkerDiedError
from engines.documents.pages import DocumentError, Page

_POOL = ProcessPool(slots=2, niceness=5)
_KEPT_BYTES, _KEPT_SECONDS, _LEAST_BYTES = 2**26, 3600, 2**12
_SECONDS_A_PICTURE = 1
_PDF_MARK, _PDF_MARK_WITHIN = b"%PDF-", 1024
_PDF_END = re.compile(rb"startxref\s+\d+\s+%%EOF[\s\0]*\Z")
_Outcome = list[Page] | str
"""Or why it cannot be read."""


@dataclass(frozen=True)
class Limits:
    characters: int
    seconds: float
    pictures: int
    """With more scans than this, none gets one."""


def is_pdf(content: bytes) -> bool:
    """Some writers put a little in front of the mark, but so does a text that speaks of it."""
    at = content.find(_PDF_MARK, 0, _PDF_MARK_WITHIN)
    return at == 0 or (at > 0 and bool(_PDF_END.search(content[-_PDF_MARK_WITHIN:])))


class DocumentReader:
    def __init__(self) -> None:
        self._kept = TTLCache[object, _Outcome](_KEPT_BYTES, _KEPT_SECONDS, getsizeof=_size)
        self._lock = threading.Lock()

    def at_once(self, content: bytes, limits: Limits, owner: str) -> list[Page] | None:
        """Of a text, or of a PDF that has been read."""
        if not is_pdf(content):
            return [Page(_decoded(content))]
        key = _key(content, limits, owner)
        with self._lock:
            outcome = self._kept.get(key)
        return None if outcome is None else _pages(outcome)

    def read_pdf(self, content: bytes, limits: Limits, owner: str) -> list[Page]:
        """May take seconds."""
        key, outcome = _key(content, limits, owner), _read_pdf(content, limits)
        if _size(outcome) <= _KEPT_BYTES:
            with self._lock:
                self._kept[key] = outcome
        return _pages(outcome)


def _key(content: bytes, limits: Limits, owner: str) -> object:
    return owner, hashlib.sha256(content).digest(), limits


def _pages(outcome: _Outcome) -> list[Page]:
    if isinstance(outcome, str):
        raise DocumentError(outcome)
    return outcome


def _size(outcome: _Outcome) -> int:
    return _LEAST_BYTES + (0 if isinstance(outcome, str) else sum(page.size for page in outcome))


def _decoded(content: bytes) -> str:
    try:
        if "\0" not in (text := content.decode("utf-8-sig")):
            return text.replace("\r\n", "\n")
    except UnicodeError:
        pass
    raise DocumentError("it is neither a PDF nor text in UTF-8. Save it as one of these")


def _read_pdf(content: bytes, limits: Limits) -> _Outcome:
    def in_worker(seconds: float, *task: Any) -> _Outcome:
        outcome: _Outcome = _POOL.run(pickle.dumps((_work, task)), seconds)
        return outcome

    try:
        pages = in_worker(limits.seconds, "read_pages", content, limits.characters)
        scans = 0 if isinstance(pages, str) else sum(page.is_scan for page in pages)
        if not 0 < scans <= limits.pictures:
            return pages
        seconds = limits.seconds + scans * _SECONDS_A_PICTURE
        return in_worker(seconds, "with_pictures", content, pages)
    except OutOfTimeError:
        remedy = "Split it, or raise max_document_time in the server's config"
        return f"the PDF takes over {limits.seconds:g} s to read. {remedy}"
    except WorkerDiedError:
        return "the PDF is damaged, or too intricate to read. Split it, or export it again"


def _work(name: str, *arguments: Any) -> _Outcome:
    from engines.documents import pdf  # Late, so that the server itself never loads PDFium.

    try:
        pages: list[Page] = getattr(pdf, name)(*arguments)
    except DocumentError as error:
        return str(error)
    return pages
