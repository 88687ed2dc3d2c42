"""The Hugging Face Hub. Its client is slow to import, so that waits until a model needs it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from engines.errors import FetchError, NoSuchSourceError
from tokenizers_ext.imports import LATE_IMPORT

_REPO_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_SMALL_FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
]
_MISTYPED = (
    "it is neither a folder here nor a model that Hugging Face will give us. "
    "Check the spelling (owner/name); for a private model, set HF_TOKEN"
)


def check_id(repo: str) -> None:
    if not _REPO_ID.fullmatch(repo):
        raise NoSuchSourceError(
            "it is neither a folder here nor a Hugging Face id, "
            "which looks like HuggingFaceTB/SmolLM2-360M-Instruct"
        )


def snapshot(repo: str) -> Path:
    """The folder with a model's small files. A complete cached one needs no network."""
    with LATE_IMPORT:  # This comes first, and brings in all that the other functions use.
        from huggingface_hub import snapshot_download
        from huggingface_hub.errors import LocalEntryNotFoundError

    with _explained():
        with suppress(LocalEntryNotFoundError):
            cached = Path(
                snapshot_download(repo, allow_patterns=_SMALL_FILES, local_files_only=True)
            )
            if (cached / "config.json").is_file() and (cached / "tokenizer.json").is_file():
                return cached
        return Path(snapshot_download(repo, allow_patterns=_SMALL_FILES, tqdm_class=_no_bar()))


def download(repo: str, commit: str, name: str) -> None:
    """Add a file to a snapshot, with a progress bar, if the repository has it."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError
    from tqdm import tqdm

    with _explained(), suppress(RemoteEntryNotFoundError):
        # The client's own bar hides when the output is a log, which then looks like a hang.
        hf_hub_download(repo, name, revision=commit, tqdm_class=tqdm)


def list_files(repo: str) -> list[str]:
    from huggingface_hub import list_repo_files

    with _explained():
        return list_repo_files(repo)


def _no_bar() -> type:
    from tqdm import tqdm

    class NoBar(tqdm):  # type: ignore[type-arg]
        def __init__(self, *args: object, **options: object) -> None:
            super().__init__(*args, **{**options, "disable": True})  # type: ignore[call-overload]

    return NoBar


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _explain(error) from error


def _explain(error: BaseException) -> FetchError:
    from huggingface_hub import errors, is_offline_mode

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__  # The client wraps whatever kept it from the Hub.
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.GatedRepoError):
        return FetchError("it is gated. Accept its terms on huggingface.co, then set HF_TOKEN")
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        return NoSuchSourceError(_MISTYPED)
    if is_offline_mode():
        return FetchError("it is not downloaded yet, and HF_HUB_OFFLINE is set. Unset it once")
    if (isinstance(error, OSError) and error.filename) or getattr(error, "errno", None) == 28:
        return FetchError(f"its download cannot be saved ({error}). Free space, or set HF_HOME")
    cause = str(error).partition("\n")[0] or type(error).__name__
    return FetchError(f"Hugging Face cannot be reached ({cause}). Check the network and try again")
