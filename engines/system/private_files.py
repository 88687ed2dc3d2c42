"""Files of a cache that only this user may read or write, and that are whole or count as absent."""

import os
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

from engines.system.files import is_ours_alone, open_shared, rename

SEAL_BYTES = 4


def write_sealed(path: Path, content: bytes | memoryview) -> None:
    handle, partial = tempfile.mkstemp(prefix=f"{path.name}.", dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(_seal(path, content))
            file.write(content)
        rename(Path(partial), path)
    finally:
        Path(partial).unlink(missing_ok=True)


def read_sealed(path: Path) -> bytes | None:
    """None if it is missing, damaged, renamed, or open to another user's changes."""
    with suppress(OSError), open_shared(path) as file:
        if is_ours_alone(os.fstat(file.fileno())):
            seal, content = file.read(SEAL_BYTES), file.readall()
            return content if seal == _seal(path, content) else None
    return None


def _seal(path: Path, content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(os.fsencode(path.name))).to_bytes(SEAL_BYTES)
