"""Small PDFs, written out here so that these tests need no library for it."""

SCAN = "q 612 0 0 792 0 0 cm BI /W 2 /H 1 /CS /G /BPC 8 /F /AHx ID 40C0> EI Q"
FIGURE = SCAN.replace("612 0 0 792", "300 0 0 300")


def line(text):
    return f"BT /F 12 Tf 72 720 Td ({text}) Tj ET "


def pdf(*pages):
    """Each page is its drawing commands."""
    font = "<< /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >>"
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} /MediaBox [0 0 612 792] >>",
    ]
    for page in pages:
        own = f"/Contents {len(objects) + 2} 0 R /Resources << /Font {font} >>"
        objects.append(f"<< /Type /Page /Parent 2 0 R {own} >>")
        objects.append(f"<< /Length {len(page)} >>\nstream\n{page}\nendstream")
    body, places, size = "%PDF-1.4\n", "0000000000 65535 f \n", len(objects) + 1
    for number, each in enumerate(objects, 1):
        places += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    trailer = f"trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"
    return f"{body}xref\n0 {size}\n{places}{trailer}".encode()
