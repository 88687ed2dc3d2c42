"""Downloads a file into the Hugging Face cache.

The client's `hf_hub_download` starts again from nothing after any interruption, with or without
Xet. So the bytes are appended to one partial file here, and the client then files the result.
"""

import hashlib
import logging
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from filelock import FileLock

from engines.errors import FetchError
from engines.files import hub, receipts
from engines.files.progress import Report, reporting_bar
from engines.system.files import rename

if TYPE_CHECKING:
    from huggingface_hub import HfFileMetadata

logger = logging.getLogger("tokenmill")

_XET_SETTINGS = {
    "telemetry.enabled": False,
    "client.retry_max_attempts": 1,  # Its own tries take minutes, and HTTP may work at once.
    # Its own buffers take up to 6 GB, which loaded models need.
    "reconstruction.download_buffer_size": 256 * 10**6,
    "reconstruction.download_buffer_perfile_size": 256 * 10**6,
    "reconstruction.download_buffer_limit": 512 * 10**6,
}


def download(repo: str, snapshot: Path, name: str, report: Report) -> None:
    """Add a file to a snapshot, going on from where an earlier try stopped."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.file_download import are_symlinks_supported

    if (path := PureWindowsPath(name)).anchor or ".." in path.parts:
        raise FetchError(f"its file {name!r} would lie outside its folder. Use another model")
    with hub.explained():
        url = hf_hub_url(repo, name, revision=snapshot.name)
        remote = hub.retried(partial(get_hf_file_metadata, url))
        if not (remote.etag and re.fullmatch(r"[\w-]+", remote.etag)):
            raise FetchError(f"the Hub gave no checksum for {name}. Check HF_ENDPOINT")
        blob = snapshot.parents[1] / "blobs" / remote.etag
        lock = snapshot.parents[2] / ".locks" / snapshot.parents[1].name / f"{remote.etag}.lock"
        with FileLock(lock):  # The one that the client takes.
            if (snapshot / name).exists():  # Another process has just fetched it.
                return
            if not blob.exists():
                blob.parent.mkdir(exist_ok=True)  # A repository may have had no small file.
                begun = blob.with_suffix(".incomplete")
                size = remote.size or hub.file_sizes(repo, snapshot.name).get(name, 0)
                bar = reporting_bar("downloading", name, name, report)
                with (
                    begun.open("ab") as file,
                    bar(total=size, initial=file.tell()) as meter,
                    closing(_chunks(url, remote, file.tell(), size)) as chunks,
                ):
                    for chunk in chunks:
                        meter.update(file.write(chunk))
                if not _is_intact(begun, remote.etag, size):
                    begun.unlink()
                    raise FetchError(f"{name} arrived damaged, and was deleted. Try again")
                rename(begun, blob)
            if not are_symlinks_supported(snapshot.parents[1]):  # The client would make a copy.
                (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
                rename(blob, snapshot / name)
        hf_hub_download(repo, name, revision=snapshot.name)  # Finds the blob, and links it.
        receipts.write(snapshot, name)


def _chunks(
    url: str, remote: "HfFileMetadata", start: int, size: int
) -> Generator[bytes, None, None]:
    from huggingface_hub.constants import HF_HUB_DISABLE_XET

    xet = None if HF_HUB_DISABLE_XET else remote.xet_file_data
    while xet and (before := start) < size:
        cause: object = "an empty reply"
        try:
            for chunk in _over_xet(xet.file_hash, xet.refresh_route, start, size):
                start += len(chunk)
                yield chunk
        except Exception as error:  # Its errors have no common base.
            cause = type(error).__name__  # Its text may have a signed address.
        if start == before:  # Firewalls and mirrors often do not let it through.
            logger.info("Xet sends nothing (%s), so the download goes on over HTTP.", cause)
            break
    yield from hub.over_http(url, start, size)


def _over_xet(file_hash: str, token_url: str, start: int, size: int) -> Iterator[bytes]:
    from hf_xet import XetConfig, XetFileInfo, XetSession
    from huggingface_hub.utils import build_hf_headers

    session = XetSession(config=XetConfig().with_config(_XET_SETTINGS))
    group = session.new_download_stream_group(
        token_refresh_url=token_url, token_refresh_headers=build_hf_headers()
    )
    yield from group.download_stream(XetFileInfo(file_hash, size), start=start)


def _is_intact(file: Path, etag: str, size: int) -> bool:
    if file.stat().st_size != size:
        return False
    # A large file is tagged with its SHA-256, and a small one as Git names it.
    return len(etag) != 64 or any(_digest(file, h) == etag for h in (b"", b"blob %d\0" % size))


def _digest(file: Path, header: bytes) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, partial(hashlib.sha256, header)).hexdigest()
