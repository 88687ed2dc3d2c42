"""Reads a PDF with PDFium. Only worker processes call this: a file can stall or crash it."""

import base64
import io
import math
import unicodedata
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import pypdfium2 as pdfium
from pypdfium2 import raw

from engines.documents.pages import DocumentError, Page

_MOST_PAGES = 2000
_STAMP_CHARACTERS = 100  # A scanner's mark, or a page's number.
_SCAN_SHARE, _FIGURE_SHARE = 0.5, 0.05  # Of the page's area.
_LONGER_SIDE = 1600  # In pixels: print of 9 points is still legible.
_LOCKED = (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
_BROKEN_WORD = "\ufffe"  # PDFium's mark for a hyphen at a line's end.


def read_pages(content: bytes, most_characters: int) -> list[Page]:
    pages = []
    with _opened(content) as document:
        if len(document) > _MOST_PAGES:
            problem = f"the PDF has {len(document)} pages, past the limit of {_MOST_PAGES}"
            raise DocumentError(f"{problem}. Split it")
        for number in range(len(document)):
            pages.append(page := _read(_flattened(document, number)))
            if (most_characters := most_characters - len(page.text)) < 0:
                raise DocumentError("the PDF's text is past max_document_size. Split it")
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
        if error.err_code in _LOCKED:
            raise DocumentError("the PDF is locked. Save a copy with no password") from None
        raise DocumentError("the PDF is damaged or cut off. Save or export it again") from None


def _flattened(document: pdfium.PdfDocument, number: int) -> pdfium.PdfPage:
    """What was filled into a form is then among the page's text."""
    if not raw.FPDFPage_GetAnnotCount(page := document[number]):
        return page
    with closing(page):
        raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    return document[number]


def _read(page: pdfium.PdfPage) -> Page:
    with closing(page):
        text, is_blank = _text(page), not raw.FPDFPage_CountObjects(page)
        images = page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])
        pictured = sum(map(_area, images)) / max(1, math.prod(page.get_size()))
    if not text:
        return Page("", is_scan=not is_blank)
    is_scan = len(text) < _STAMP_CHARACTERS and pictured > _SCAN_SHARE
    return Page(text, is_scan, not is_scan and pictured > _FIGURE_SHARE)


def _text(page: pdfium.PdfPage) -> str:
    with closing(page.get_textpage()) as found:
        text = found.get_text_range().replace("\r\n", "\n").replace(_BROKEN_WORD, "-").strip()
    # A font that does not say what its glyphs mean gives controls and private characters.
    unmapped = sum(not c.isspace() and unicodedata.category(c) in ("Cc", "Co") for c in text)
    return "" if 2 * unmapped > len(text) else text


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
