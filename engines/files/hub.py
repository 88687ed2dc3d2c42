"""The Hugging Face Hub. Its client is slow to import, so that waits until a model needs it."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from engines.errors import FetchError, NoSuchSourceError
from engines.files import receipts
from engines.system.files import DISK_IS_FULL
from tokenizers_ext.imports import LATE_IMPORT

if TYPE_CHECKING:
    from huggingface_hub import RepoFile

Result = TypeVar("Result")

_ASKING_SECONDS = 10
_PAUSES = (1, 2, 4, 8, 8)  # Seconds before each new try.
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_RANGE_BYTES = 2**32  # The Hub's CDN refuses to send over 50 GB in one reply.
_REPO_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_SMALL_FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors.index.json",
    "pytorch_model.bin.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "adapter_config.json",
]
_MISTYPED = (
    "it is neither a folder here nor a model that Hugging Face will give us. "
    "Check the spelling (owner/name) and any revision; for a private model, set HF_TOKEN"
)


def is_id(repo: str) -> bool:
    return bool(_REPO_ID.fullmatch(repo))


def check_id(repo: str) -> None:
    if not is_id(repo):
        raise NoSuchSourceError(
            "it is neither a folder or file here nor a Hugging Face id, "
            "which looks like HuggingFaceTB/SmolLM2-360M-Instruct"
        )


def cached_snapshot(repo: str, revision: str | None) -> Path | None:
    with LATE_IMPORT:
        from huggingface_hub import snapshot_download
        from huggingface_hub.errors import LocalEntryNotFoundError

    with explained(), suppress(LocalEntryNotFoundError):
        options: dict[str, Any] = {"allow_patterns": _SMALL_FILES, "local_files_only": True}
        return Path(str(snapshot_download(repo, revision=revision, **options)))
    return None


def latest(repo: str, revision: str | None, cached: Path) -> tuple[str, dict[str, str]]:
    """The commit that a revision names now, and its `blob_ids`. It asks only once."""
    from huggingface_hub import HfApi, RepoFile, get_hf_file_metadata, hf_hub_url, is_offline_mode

    if is_offline_mode():
        raise FetchError("HF_HUB_OFFLINE is set")
    commit, api = None, HfApi()
    with explained():
        with _config_may_be_missing():  # See `fetch_all` below.
            if (cached / "config.json").is_file():
                url = hf_hub_url(repo, "config.json", revision=revision)
                commit = get_hf_file_metadata(url).commit_hash
        commit = commit or api.model_info(repo, revision=revision, timeout=_ASKING_SECONDS).sha
        if not (commit and re.fullmatch(r"[0-9a-f]{40}", commit)):
            raise FetchError("the Hub names no commit. Check HF_ENDPOINT")
        if commit == cached.name:
            return commit, blob_ids(repo, commit)
        tree = api.list_repo_tree(repo, recursive=True, revision=commit)
        return commit, {file.path: file.blob_id for file in tree if isinstance(file, RepoFile)}


def snapshot(repo: str, revision: str | None, *, is_update: bool = False) -> Path:
    """The folder with a model's small files. A complete cached one needs no network."""
    with LATE_IMPORT:  # This comes first, and brings in all that the other functions use.
        from huggingface_hub import (
            get_hf_file_metadata,
            hf_hub_download,
            hf_hub_url,
            snapshot_download,
        )

    fetch = partial(snapshot_download, repo, allow_patterns=_SMALL_FILES, tqdm_class=_no_bar())
    with explained():
        if cached := None if is_update else cached_snapshot(repo, revision):
            if file_sizes(repo, cached.name):
                return cached
            if (cached / "config.json").is_file():
                revision = cached.name  # Another tool fetched it, and kept no list of its files.
        if not cached:  # The client would wait out a rate limit, for minutes and without a word.
            with _config_may_be_missing():
                url = hf_hub_url(repo, "config.json", revision=revision)
                retried(partial(get_hf_file_metadata, url))

        def fetch_all(revision: str | None) -> Path:
            # Some mirrors name a newer commit for a branch than the one whose files they have.
            with _config_may_be_missing():
                path = hf_hub_download(repo, "config.json", revision=revision, tqdm_class=_no_bar())
                revision = Path(path).parent.name
            folder = Path(str(fetch(revision=revision)))
            # With no small file to save, the client passes over a cache that it cannot write.
            folder.parents[1].mkdir(parents=True, exist_ok=True)
            return folder

        before = _small_files_of(repo)
        try:
            return retried(partial(fetch_all, revision))
        finally:
            for folder, name in _small_files_of(repo) - before:
                receipts.write(folder, name)


@contextmanager
def _config_may_be_missing() -> Iterator[None]:
    """A mirror's 404 may not say what is missing. If it is the repository, its listing will."""
    from huggingface_hub.errors import EntryNotFoundError

    try:
        yield
    except Exception as error:
        if not (isinstance(error, EntryNotFoundError) or _status_of(_cause_of(error)) == 404):
            raise


def _small_files_of(repo: str) -> set[tuple[Path, str]]:
    from huggingface_hub.constants import HF_HUB_CACHE

    snapshots = Path(HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "snapshots")
    return {
        (folder, file.relative_to(folder).as_posix())
        for folder in snapshots.glob("*")
        for pattern in _SMALL_FILES
        for file in folder.glob(pattern)
    }


def cached_repos() -> list[str]:
    """By their folders' names, since a scan of the cache takes long."""
    with LATE_IMPORT:
        from huggingface_hub.constants import HF_HUB_CACHE

    folders = sorted(Path(HF_HUB_CACHE).glob("models--*"))
    return [folder.name.removeprefix("models--").replace("--", "/") for folder in folders]


def file_sizes(repo: str, commit: str) -> dict[str, int]:
    return {file.path: file.size for file in _tree(repo, commit)}


def blob_ids(repo: str, commit: str) -> dict[str, str]:
    return {file.path: file.blob_id for file in _tree(repo, commit)}


def _tree(repo: str, commit: str) -> list["RepoFile"]:
    """The list that came with the snapshot. Empty if none did."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        return get_cached_repo_tree(repo, revision=commit)
    except CachedRepoTreeNotFoundError:
        return []


def stream(repo: str, commit: str, name: str) -> Iterator[bytes]:
    """A file from its start, for as long as it is read. Nothing is kept."""
    from huggingface_hub import hf_hub_url

    url = hf_hub_url(repo, name, revision=commit)
    with explained():
        yield from over_http(url, 0, file_sizes(repo, commit)[name])


def over_http(url: str, start: int, size: int) -> Iterator[bytes]:
    """A file from `start` on. After a fault it goes on from the last byte that came."""
    pauses = iter(_PAUSES)
    while start < size:
        try:
            for chunk in _range_of(url, start, min(start + _RANGE_BYTES, size)):
                start, pauses = start + len(chunk), iter(_PAUSES)
                yield chunk
        except Exception as error:
            _pause_or_raise(error, pauses)


def _range_of(url: str, start: int, end: int) -> Iterator[bytes]:
    from huggingface_hub import get_session, hf_raise_for_status
    from huggingface_hub.constants import HF_HUB_DOWNLOAD_TIMEOUT
    from huggingface_hub.utils import build_hf_headers

    asked = {"range": f"bytes={start}-{end - 1}", "accept-encoding": "identity"}
    headers = build_hf_headers() | asked
    with get_session().stream(
        "GET", url, headers=headers, timeout=HF_HUB_DOWNLOAD_TIMEOUT
    ) as reply:
        hf_raise_for_status(reply)
        position = start if reply.status_code == 206 else 0  # Some mirrors ignore ranges.
        for chunk in reply.iter_bytes():
            if new := chunk[max(0, start - position) :]:
                yield new
            position += len(chunk)
    if position <= start:
        raise FetchError("the Hub sent less of a file than it lists. Check HF_ENDPOINT")


def retried(ask: Callable[[], Result]) -> Result:
    """The client itself tries only some of its requests again."""
    pauses = iter(_PAUSES)
    while True:
        try:
            return ask()
        except Exception as error:
            _pause_or_raise(error, pauses)


def _pause_or_raise(error: Exception, pauses: Iterator[float]) -> None:
    from huggingface_hub.utils import httpx

    cause = _cause_of(error)
    is_broken = isinstance(
        cause, httpx.TimeoutException | httpx.NetworkError | httpx.RemoteProtocolError
    )
    may_pass = is_broken or _status_of(cause) in _PASSING_STATUSES
    if not may_pass or _wait_in(cause) > max(_PAUSES) or (pause := next(pauses, None)) is None:
        raise error
    time.sleep(max(pause, _wait_in(cause)))


def _no_bar() -> type:
    from tqdm import tqdm

    class NoBar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # Or each such class gets a thread that never ends.

        def __init__(self, *args: object, **options: object) -> None:
            super().__init__(*args, **{**options, "disable": True})  # type: ignore[call-overload]

    return NoBar


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except FetchError:
        raise
    except Exception as error:
        raise _explain(error) from error


def _cause_of(error: BaseException) -> BaseException:
    """The client wraps whatever kept it from the Hub."""
    from huggingface_hub.errors import LocalEntryNotFoundError

    return error.__cause__ or error if isinstance(error, LocalEntryNotFoundError) else error


def _status_of(error: BaseException) -> int | None:
    from huggingface_hub.errors import HfHubHTTPError

    return error.response.status_code if isinstance(error, HfHubHTTPError) else None


def _wait_in(error: BaseException) -> int:
    """The seconds that the Hub asks for. 0 if it names none."""
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.utils import parse_ratelimit_headers

    if not isinstance(error, HfHubHTTPError):
        return 0
    limit = parse_ratelimit_headers(error.response.headers)
    if limit and not limit.remaining:
        return limit.reset_in_seconds
    stated = error.response.headers.get("retry-after", "")
    return int(stated) if stated.isdecimal() else 0


def _explain(error: BaseException) -> FetchError:
    from huggingface_hub import errors, get_token, is_offline_mode

    error = _cause_of(error)
    status = _status_of(error)
    when = f"in {seconds} s" if (seconds := _wait_in(error)) else "in a few minutes"
    if status == 429:
        remedy = f"Try again {when}" + ("" if get_token() else ", or set HF_TOKEN for a higher one")
        return FetchError(f"Hugging Face's rate limit is reached (429). {remedy}")
    if isinstance(error, errors.EgressLimitError):
        return FetchError(
            "your Hugging Face account has used up its allowance for downloads. "
            "Raise it on huggingface.co, or set another HF_TOKEN"
        )
    if status and status >= 500:
        return FetchError(f"Hugging Face is out of service ({status}). Try again {when}")
    if isinstance(error, errors.GatedRepoError):
        return FetchError("it is gated. Accept its terms on huggingface.co, then set HF_TOKEN")
    if isinstance(error, errors.RevisionNotFoundError):
        return NoSuchSourceError(
            "it has no such revision. Name one of its branches, tags or commits"
        )
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        return NoSuchSourceError(_MISTYPED)
    if is_offline_mode():
        return FetchError("it is not downloaded yet, and HF_HUB_OFFLINE is set. Unset it once")
    if isinstance(error, OSError) and (error.filename or error.errno in DISK_IS_FULL):
        remedy = "Free space" if error.errno in DISK_IS_FULL else "Let this user write there"
        return FetchError(f"its download cannot be saved ({error}). {remedy}, or set HF_HOME")
    cause = str(error).partition("\n")[0] or type(error).__name__
    return FetchError(f"Hugging Face cannot be reached ({cause}). Check the network and try again")
