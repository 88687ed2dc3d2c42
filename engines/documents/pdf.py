"""Reads a PDF with PDFium. Only worker processes call this: a file can stall or crash it."""

import base64
import io
import math
import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import pypdfium2 as pdfium
from pypdfium2 import raw

from engines.documents.annotations import fields_and_notes
from engines.documents.layout import Run, in_reading_order
from engines.documents.pages import DocumentError, Page

_MOST_PAGES = 2000
_STAMP_CHARACTERS = 100  # A scanner's mark, or a page's number.
_SCAN_SHARE, _FIGURE_SHARE = 0.5, 0.05  # Of the page's area.
_LONGER_SIDE = 1600  # In pixels: print of 9 points is still legible.
_LOCKED = (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
_UPRIGHT = 0.99  # As the cosine of a letter's angle.
_HYPHEN = "\x02"  # PDFium's mark for one at a line's end, after which it has no line break.
_WORD = re.compile(rf"[^\s\0{_HYPHEN}]+{_HYPHEN}?")
_UNMAPPED = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff]")


def read_pages(content: bytes, most_characters: int) -> list[Page]:
    pages = []
    with _opened(content) as document:
        if len(document) > _MOST_PAGES:
            problem = f"the PDF has {len(document)} pages, past the limit of {_MOST_PAGES}"
            raise DocumentError(f"{problem}. Split it")
        for number in range(len(document)):
            pages.append(page := _read(document[number]))
            if (most_characters := most_characters - len(page.text)) < 0:
                raise DocumentError("the PDF's text is past max_document_size. Split it")
        if document.count_attachments():
            pages[0] = replace(pages[0], losses=(*pages[0].losses, "attachments"))
    return pages


def with_pictures(content: bytes, pages: list[Page]) -> list[Page]:
    with _opened(content) as document:
        return [
            replace(page, picture=_picture(document[number])) if page.is_scan else page
            for number, page in enumerate(pages)
        ]


@contextmanager
def _opened(content: bytes) -> Iterator[pdfium.PdfDocument]:
    try:
        with closing(pdfium.PdfDocument(content)) as document:
            document.init_forms()
            yield document
    except pdfium.PdfiumError as error:
        if error.err_code in _LOCKED and b"/Encrypt" in content:  # The code may be an earlier one.
            raise DocumentError("the PDF is locked. Save a copy with no password") from None
        raise DocumentError("the PDF is damaged or cut off. Save or export it again") from None


def _read(page: pdfium.PdfPage) -> Page:
    with closing(page):
        text, is_blank = _text(page), not raw.FPDFPage_CountObjects(page)
        images = page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])
        pictured = sum(map(_area, images)) / max(1, math.prod(page.get_size()))
    if not text:
        return Page("", is_scan=not is_blank)
    is_scan = len(" ".join(text.split())) < _STAMP_CHARACTERS and pictured > _SCAN_SHARE
    return Page(text, is_scan, ("figures",) * (not is_scan and pictured > _FIGURE_SHARE))


def _text(page: pdfium.PdfPage) -> str:
    added = list(fields_and_notes(page))
    with closing(page.get_textpage()) as found:
        drawn = found.get_text_range().replace("\r\n", "\n").replace("\ufffe", "-").strip()
        # A font that does not say what its glyphs mean gives controls and private characters.
        if 2 * len(_UNMAPPED.findall(drawn)) > len(drawn):
            return ""
        words = _words(found)
    if words is not None and (arranged := in_reading_order(words, added)):
        return arranged
    return "\n".join([drawn, *(f"{own.name} {own.text}".strip() for own in added)]).strip()


def _words(text: pdfium.PdfTextPage) -> list[Run] | None:
    """None if much of it is not upright."""
    handle, first, last = text.raw, raw.FS_RECTF(), raw.FS_RECTF()
    codes = (raw.FPDFText_GetUnicode(handle, index) for index in range(text.count_chars()))
    words, turned = [], 0
    for found in _WORD.finditer("".join(chr(min(code, sys.maxunicode)) for code in codes)):
        raw.FPDFText_GetLooseCharBox(handle, found.start(), first)
        raw.FPDFText_GetLooseCharBox(handle, found.end() - 1, last)
        turned += math.cos(raw.FPDFText_GetCharAngle(handle, found.start())) < _UPRIGHT
        halves = found[0].replace(_HYPHEN, "-").encode("utf-16", "surrogatepass")
        place = first.left, last.right, (first.top + first.bottom) / 2, first.top - first.bottom
        words.append(Run(halves.decode("utf-16", "replace"), *place))
    return None if 10 * turned > len(words) else words


def _area(image: pdfium.PdfObject) -> float:
    """On the page, through any forms that hold it."""
    matrix = image.get_matrix()
    own: float = abs(matrix.a * matrix.d - matrix.b * matrix.c)
    return own * _area(image.container) if image.container else own


def _picture(page: pdfium.PdfPage) -> str:
    with closing(page):
        bitmap = page.render(scale=_LONGER_SIDE / max(*page.get_size(), 1))
        bitmap.to_pil().convert("RGB").save(file := io.BytesIO(), "JPEG", quality=90)
    return base64.b64encode(file.getvalue()).decode()
