"""The Hugging Face Hub. Its client is slow to import, so that waits until a model needs it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from engines.errors import FetchError, NoSuchSourceError
from tokenizers_ext.imports import LATE_IMPORT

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


def snapshot(repo: str, revision: str | None) -> Path:
    """The folder with a model's small files. A complete cached one needs no network."""
    with LATE_IMPORT:  # This comes first, and brings in all that the other functions use.
        from huggingface_hub import hf_hub_download, snapshot_download
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    fetch = partial(snapshot_download, repo, allow_patterns=_SMALL_FILES, tqdm_class=_no_bar())
    with explained():
        with suppress(LocalEntryNotFoundError):
            cached = Path(str(fetch(revision=revision, local_files_only=True)))
            if file_sizes(repo, cached.name):
                return cached
            if (cached / "config.json").is_file():
                revision = cached.name  # Another tool fetched it, and kept no list of its files.
        # Some mirrors name a newer commit for a branch than the one whose files they have.
        with suppress(EntryNotFoundError):
            config = hf_hub_download(repo, "config.json", revision=revision, tqdm_class=_no_bar())
            revision = Path(config).parent.name
        return Path(str(fetch(revision=revision)))


def cached_repos() -> list[str]:
    """By their folders' names, since a scan of the cache takes long."""
    with LATE_IMPORT:
        from huggingface_hub.constants import HF_HUB_CACHE

    folders = sorted(Path(HF_HUB_CACHE).glob("models--*"))
    return [folder.name.removeprefix("models--").replace("--", "/") for folder in folders]


def file_sizes(repo: str, commit: str) -> dict[str, int]:
    """From the list that came with the snapshot. Empty if none did."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        return {file.path: file.size for file in get_cached_repo_tree(repo, revision=commit)}
    except CachedRepoTreeNotFoundError:
        return {}


def stream(repo: str, commit: str, name: str) -> Iterator[bytes]:
    """A file from its start, for as long as it is read. Nothing is kept."""
    from huggingface_hub import get_session, hf_hub_url
    from huggingface_hub.utils._headers import build_hf_headers
    from huggingface_hub.utils._http import hf_raise_for_status

    url, headers = hf_hub_url(repo, name, revision=commit), build_hf_headers()
    with explained(), get_session().stream("GET", url, headers=headers, timeout=30) as response:
        hf_raise_for_status(response)
        yield from response.iter_bytes()


def _no_bar() -> type:
    from tqdm import tqdm

    class NoBar(tqdm):  # type: ignore[type-arg]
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


def _explain(error: BaseException) -> FetchError:
    from huggingface_hub import errors, is_offline_mode

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__  # The client wraps whatever kept it from the Hub.
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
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
    if (isinstance(error, OSError) and error.filename) or getattr(error, "errno", None) == 28:
        return FetchError(f"its download cannot be saved ({error}). Free space, or set HF_HOME")
    cause = str(error).partition("\n")[0] or type(error).__name__
    return FetchError(f"Hugging Face cannot be reached ({cause}). Check the network and try again")
