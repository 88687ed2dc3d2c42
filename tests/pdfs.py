"""Small PDFs, written by hand. Readers rebuild the table of offsets that they lack."""

import base64

SCAN = "q 612 0 0 792 0 0 cm /Picture Do Q"
FIGURE = "q 300 0 0 300 72 72 cm /Picture Do Q"
ENDLESS = "/Loop0 Do"
"""It draws ten forms, each of which draws ten more, twelve deep."""
FILLED_IN = "% a field"


def line(text):
    return f"BT /Font 14 Tf 72 700 Td ({text}) Tj ET "


def pdf(*pages, locked=False):
    """Each page is its drawing commands."""

    def stream(keys, content):
        return f"<< {keys} /Length {len(content)} >>\nstream\n{content}\nendstream"

    form = "/Subtype /Form /BBox [0 0 612 792] /Resources 3 0 R"
    loops = " ".join(f"/Loop{n} {6 + n} 0 R" for n in range(13))
    kids = " ".join(f"{19 + 2 * n} 0 R" for n in range(len(pages)))
    font = "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>"
    gray = "/ColorSpace /DeviceGray /BitsPerComponent 8"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} /MediaBox [0 0 612 792] >>",
        f"<< /Font << /Font {font} >> /XObject << /Picture 4 0 R {loops} >> >>",
        stream(f"/Subtype /Image /Width 2 /Height 2 {gray}", "!!!!"),
        stream(form, line("Ada Lovelace")),
        *(stream(form, f"/Loop{n + 1} Do " * 10) for n in range(12)),
        stream(form, line("again")),
    ]
    for number, page in enumerate(pages):
        field = "<< /Subtype /Widget /FT /Tx /F 4 /Rect [0 0 612 792] /AP << /N 5 0 R >> >>"
        own = f"/Contents {20 + 2 * number} 0 R" + f" /Annots [{field}]" * (FILLED_IN in page)
        objects += [f"<< /Type /Page /Parent 2 0 R /Resources 3 0 R {own} >>", stream("", page)]
    body = "".join(f"{n} 0 obj\n{own}\nendobj\n" for n, own in enumerate(objects, 1))
    key = f"<{'ab' * 32}>"
    lock = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O {key} /U {key} >>" * locked
    return f"%PDF-1.4\n{body}trailer\n<< /Root 1 0 R {lock} >>\n%%EOF\n".encode()


def in_base64(content):
    return base64.b64encode(content).decode()
