"""Downloads weights into the Hugging Face cache. Its own client cannot resume after a restart."""

import hashlib
import re
from pathlib import Path, PureWindowsPath

from filelock import FileLock

from engines.errors import FetchError
from engines.files import hub
from engines.files.progress import Report, reporting_bar
from engines.system.files import rename


def download(repo: str, snapshot: Path, name: str, report: Report) -> None:
    """Add a file to a snapshot, going on from where an earlier try stopped."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.file_download import are_symlinks_supported, http_get
    from huggingface_hub.utils._headers import build_hf_headers

    if (path := PureWindowsPath(name)).anchor or ".." in path.parts:
        raise FetchError(f"its file {name!r} would lie outside its folder. Use another model")
    with hub.explained():
        url = hf_hub_url(repo, name, revision=snapshot.name)
        remote = get_hf_file_metadata(url)
        if not (remote.etag and re.fullmatch(r"[\w-]+", remote.etag)):
            raise FetchError(f"the Hub gave no checksum for {name}. Check HF_ENDPOINT")
        blob = snapshot.parents[1] / "blobs" / remote.etag
        partial = blob.with_suffix(".incomplete")
        lock = snapshot.parents[2] / ".locks" / snapshot.parents[1].name / f"{remote.etag}.lock"
        with FileLock(lock):  # The one that the client takes.
            if (snapshot / name).exists():  # Another process has just fetched it.
                return
            if not blob.exists():
                blob.parent.mkdir(exist_ok=True)  # A repository may have had no small file.
                with partial.open("ab") as file:
                    http_get(
                        url,
                        file,
                        resume_size=file.tell(),
                        headers=build_hf_headers(),
                        expected_size=remote.size,
                        tqdm_class=reporting_bar("downloading", name, name, report),
                    )
                _verify(partial, remote.etag, name)
                rename(partial, blob)
            if not are_symlinks_supported(snapshot.parents[1]):  # The client would make a copy.
                (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
                rename(blob, snapshot / name)
        hf_hub_download(repo, name, revision=snapshot.name)  # Finds the blob, and links it.


def _verify(partial: Path, etag: str, name: str) -> None:
    if len(etag) != 64:  # Only large files are tagged with their SHA-256.
        return
    with partial.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if digest != etag:
        partial.unlink()
        raise FetchError(f"{name} arrived damaged, and was deleted. Try again")
