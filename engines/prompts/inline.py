"""The bytes of an image or a file that a request carries in base64."""

import binascii
import re

from engines.errors import RequestError
from engines.prompts.conversation import Attachment

_DATA_URL = re.compile(r"\s*data:[^,]{0,200},", re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/_=\s-]*")
_LONGEST_PATH = 4096


def inline_source(attachment: Attachment) -> str:
    source = attachment.source
    if source is None:
        problem = f"The {attachment.type or 'file'!r} has no data."
    elif _DATA_URL.match(source) or _BASE64.fullmatch(source, 0, _LONGEST_PATH):
        return source
    else:
        problem = "The server fetches nothing, so it takes no URL or path."
    remedy = (
        "Send the file's bytes in base64, as a data: URL where the API wants a URL, or upload it "
        "to /v1/files."
    )
    raise RequestError("unsupported_parameter", f"{problem} {remedy}", attachment.field)


def bytes_of(source: str) -> bytes:
    """Its media type is not believed: clients often state the wrong one. Raises ValueError."""
    prefix = _DATA_URL.match(source)
    encoded = source[prefix.end() if prefix else 0 :].replace("-", "+").replace("_", "/")
    # Some use the alphabet for URLs, break lines, or leave the padding out.
    encoded = "".join(encoded.split()).rstrip("=")
    return binascii.a2b_base64(encoded + "=" * (-len(encoded) % 4), strict_mode=True)
