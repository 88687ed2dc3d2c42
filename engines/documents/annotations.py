"""What lies on top of a PDF's page: its form's fields, and the notes that were typed onto it."""

import ctypes
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from engines.documents.layout import Run

_TICKED = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_LISTS = (raw.FPDF_FORMFIELD_LISTBOX, raw.FPDF_FORMFIELD_COMBOBOX)
_SAY_NOTHING = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP)  # A popup repeats its note.


def fields_and_notes(page: pdfium.PdfPage) -> Iterator[Run]:
    form, box = page.pdf.formenv and page.pdf.formenv.raw, raw.FS_RECTF()
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        own = raw.FPDFPage_GetAnnot(page, index)
        try:
            text, name = _said(own, form)
            is_shown = not raw.FPDFAnnot_GetFlags(own) & raw.FPDF_ANNOT_FLAG_HIDDEN
            raw.FPDFAnnot_GetRect(own, box)
        finally:
            raw.FPDFPage_CloseAnnot(own)
        if text is not None and is_shown:
            place = box.left, box.right, (box.top + box.bottom) / 2, abs(box.top - box.bottom)
            yield Run(f"[{' '.join(text.split()) or ' '}]", *place, name)


def _said(own: Any, form: Any) -> tuple[str | None, str]:
    """Its text, if it has a place in the page's, and a field's name."""
    if (kind := raw.FPDFAnnot_GetSubtype(own)) != raw.FPDF_ANNOT_WIDGET:
        note = _string(partial(raw.FPDFAnnot_GetStringValue, own, b"Contents"))
        return (f"Note: {note}" if note and kind not in _SAY_NOTHING else None), ""
    if not form:  # Joining PDFs often drops the list of fields.
        value, name = (_string(partial(raw.FPDFAnnot_GetStringValue, own, k)) for k in (b"V", b"T"))
        return value, name
    name = _string(partial(raw.FPDFAnnot_GetFormFieldAlternateName, form, own))
    return _value(own, form), name or _string(partial(raw.FPDFAnnot_GetFormFieldName, form, own))


def _value(own: Any, form: Any) -> str | None:
    if (kind := raw.FPDFAnnot_GetFormFieldType(form, own)) == raw.FPDF_FORMFIELD_PUSHBUTTON:
        return None
    if kind in _TICKED:
        if not raw.FPDFAnnot_IsChecked(form, own):
            return ""
        which = _string(partial(raw.FPDFAnnot_GetFormFieldExportValue, form, own))
        return f"x {which}" if kind == raw.FPDF_FORMFIELD_RADIOBUTTON else "x"
    options = range(raw.FPDFAnnot_GetOptionCount(form, own)) if kind in _LISTS else ()
    chosen = (index for index in options if raw.FPDFAnnot_IsOptionSelected(form, own, index))
    labels = (_string(partial(raw.FPDFAnnot_GetOptionLabel, form, own, index)) for index in chosen)
    return ", ".join(labels) or _string(partial(raw.FPDFAnnot_GetFormFieldValue, form, own))


def _string(get: Callable[[Any, int], int]) -> str:
    """PDFium first says how many bytes it needs."""
    buffer = ctypes.create_string_buffer(size := get(None, 0))
    get(ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw[:-2].decode("utf-16-le", "replace")
