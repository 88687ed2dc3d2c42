"""Reads a model's tensors one at a time, and keeps track of those that nobody asked for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy the bfloat16 type that safetensors asks it for.
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from engines.errors import LoadError, UnsupportedModelError
from engines.files.progress import Report, reporting_bar
from engines.models.description import Naming


class Checkpoint:
    def __init__(
        self, files: Sequence[Path], naming: Naming, on_read: Callable[[int], object]
    ) -> None:
        self._on_read = on_read
        self._file_of: dict[str, Path] = {}
        for file in files:
            try:
                with safe_open(file, "numpy") as tensors:
                    self._file_of |= dict.fromkeys(tensors.keys(), file)
            except SafetensorError as error:
                remedy = "Get it again: `tokenmill rm` deletes a download"
                raise LoadError(f"{file.name} is damaged ({error}). {remedy}") from error
        self._unread = {name for name in self._file_of if not name.endswith(naming.buffers)}
        self._optional_prefix = naming.optional_prefix

    def __contains__(self, name: str) -> bool:
        return self._stored_name(name) in self._file_of

    def _stored_name(self, name: str) -> str:
        return name if name in self._file_of else name.removeprefix(self._optional_prefix)

    def read(self, name: str, *shape: int) -> NDArray[Any]:
        """A tensor in its stored type."""
        if name not in self:
            raise UnsupportedModelError(f"its weights lack the tensor {name}")
        name = self._stored_name(name)
        # Opened for each tensor, so that the file's pages do not pile up in our memory.
        with safe_open(self._file_of[name], "numpy") as tensors:
            stored = tensors.get_slice(name)
            if (dtype := stored.get_dtype()) not in ("F32", "F16", "BF16"):
                raise UnsupportedModelError(f"{name} is stored as {dtype}, not F32, F16 or BF16")
            if (found := stored.get_shape()) != list(shape):
                raise LoadError(f"{name} has the shape {found}, but config.json says {list(shape)}")
            tensor: NDArray[Any] = tensors.get_tensor(name)
        if name in self._unread:
            self._unread.remove(name)
            self._on_read(tensor.nbytes)
        return tensor

    def check_all_read(self) -> None:
        if self._unread:
            raise UnsupportedModelError(
                f"its weights hold {min(self._unread)}, which this engine would leave out"
            )


@contextmanager
def converting(
    shards: Sequence[Path], naming: Naming, dtype: str, report: Report
) -> Iterator[Checkpoint]:
    """Reports how much of it has been read."""
    bar_class = reporting_bar("converting", shards[0].name, f"Converting to {dtype}", report)
    total = sum(shard.stat().st_size for shard in shards)
    with bar_class(total=total) as bar:
        yield Checkpoint(shards, naming, bar.update)
        bar.update(total - bar.n)  # The files' headers.
