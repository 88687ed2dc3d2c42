"""Small PDFs, written by hand. Readers rebuild the table of offsets that they lack."""

import base64

SCAN = "q 612 0 0 792 0 0 cm /Picture Do Q"
FIGURE = "q 300 0 0 300 72 72 cm /Picture Do Q"
ENDLESS = "/Loop0 Do"
"""It draws ten forms, each of which draws ten more, twelve deep."""


def line(text, left=72, foot=700):
    return f"BT /Font 14 Tf {left} {foot} Td ({text}) Tj ET "


def annotation(keys, foot):
    return f"<< {keys} /F 4 /Rect [200 {foot - 3} 300 {foot + 13}] >>"


def pdf(*pages, locked=False, annotations=()):
    """Each page is its drawing commands. The last has the annotations."""

    def stream(keys, content):
        return f"<< {keys} /Length {len(content)} >>\nstream\n{content}\nendstream"

    form = "/Subtype /Form /BBox [0 0 612 792] /Resources 3 0 R"
    loops = " ".join(f"/Loop{n} {6 + n} 0 R" for n in range(13))
    kids = " ".join(f"{19 + 2 * n} 0 R" for n in range(len(pages)))
    added = " ".join(f"{19 + 2 * len(pages) + n} 0 R" for n in range(len(annotations)))
    font = "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>"
    gray = "/ColorSpace /DeviceGray /BitsPerComponent 8"
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R /AcroForm << /Fields [{added}] >> >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} /MediaBox [0 0 612 792] >>",
        f"<< /Font << /Font {font} >> /XObject << /Picture 4 0 R {loops} >> >>",
        stream(f"/Subtype /Image /Width 2 /Height 2 {gray}", "!!!!"),
        stream(form, ""),  # How a tick looks.
        *(stream(form, f"/Loop{n + 1} Do " * 10) for n in range(12)),
        stream(form, line("again")),
    ]
    for number, page in enumerate(pages):
        own = f"/Contents {20 + 2 * number} 0 R" + f" /Annots [{added}]" * (page is pages[-1])
        objects += [f"<< /Type /Page /Parent 2 0 R /Resources 3 0 R {own} >>", stream("", page)]
    objects += annotations
    body = "".join(f"{n} 0 obj\n{own}\nendobj\n" for n, own in enumerate(objects, 1))
    key = f"<{'ab' * 32}>"
    lock = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O {key} /U {key} >>" * locked
    return f"%PDF-1.4\n{body}trailer\n<< /Root 1 0 R {lock} >>\n%%EOF\n".encode()


def in_base64(content):
    return base64.b64encode(content).decode()
