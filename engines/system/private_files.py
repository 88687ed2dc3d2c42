"""Files of a cache that only this user may read or write, and that are whole or count as absent."""

import os
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

SEAL_BYTES = 4


def write_sealed(path: Path, content: bytes | memoryview) -> None:
    handle, partial = tempfile.mkstemp(prefix=f"{path.name}.", dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(_seal(path, content))
            file.write(content)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)


def read_sealed(path: Path) -> bytes | None:
    """None if it is missing, damaged, renamed, or open to another user's changes."""
    with suppress(OSError), path.open("rb", 0) as file:
        status = os.fstat(file.fileno())
        if status.st_uid == os.geteuid() and not status.st_mode & 0o022:
            seal, content = file.read(SEAL_BYTES), file.readall()
            return content if seal == _seal(path, content) else None
    return None


def _seal(path: Path, content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(os.fsencode(path.name))).to_bytes(SEAL_BYTES)
