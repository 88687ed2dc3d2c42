"""A model's tensors by their names, and which of them nobody has asked for."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from engines.errors import LoadError, UnsupportedModelError
from engines.files.progress import Report, reporting_bar
from engines.models.description import Naming
from engines.weights.encoded import Encoded

_FLOATS = {"F32": np.float32, "F16": np.float16, "BF16": bfloat16}
_BYTES = {"U8": np.uint8}


class TensorNames:
    """What an index of shards knows. Every tensor reads as zeros, which take no memory."""

    def __init__(self, stored: Iterable[str], naming: Naming) -> None:
        self._optional_prefix = naming.optional_prefix
        self._stored = {_renamed(name, naming): name for name in stored}
        unread = re.compile("|".join(naming.unread) or "(?!)")
        self._unread = {name for name in self._stored if not unread.search(name)}

    def __contains__(self, name: str) -> bool:
        return self._find(name) is not None

    def read(self, name: str, *shape: int, as_bytes: bool = False) -> NDArray[Any]:
        """In its stored type. Only the parts that are used come from the disk."""
        if (found := self._find(name)) is None:
            raise UnsupportedModelError(f"its weights lack the tensor {name}")
        tensor = self._open(self._stored[found], shape, as_bytes, is_first=found in self._unread)
        self._unread.discard(found)
        return tensor

    def matrix(self, name: str, *shape: int) -> Encoded:
        return Encoded.of(self.read(name, *shape))

    def check_all_read(self) -> None:
        if self._unread:
            raise UnsupportedModelError(
                f"its weights hold {min(self._unread)}, which this engine would leave out"
            )

    def _find(self, name: str) -> str | None:
        """A parameter that is no module's has no .weight, and its bias may be NAME_bias."""
        for spelling in (name, name.removesuffix(".weight"), name.replace(".bias", "_bias")):
            for stored in (spelling, spelling.removeprefix(self._optional_prefix)):
                if stored in self._stored:
                    return stored
        return None

    def _open(
        self, name: str, shape: tuple[int, ...], as_bytes: bool, *, is_first: bool
    ) -> NDArray[Any]:
        return np.broadcast_to(np.uint8(0), shape)


def _renamed(name: str, naming: Naming) -> str:
    for pattern, replacement in naming.renamed:
        name = re.sub(pattern, replacement, name)
    return name


class _Place(NamedTuple):
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]


class Checkpoint(TensorNames):
    def __init__(
        self, files: Sequence[Path], naming: Naming, on_read: Callable[[int], object]
    ) -> None:
        self._on_read = on_read
        self._places = {name: place for file in files for name, place in _places_in(file)}
        super().__init__(self._places, naming)

    def _open(
        self, name: str, shape: tuple[int, ...], as_bytes: bool, *, is_first: bool
    ) -> NDArray[Any]:
        place, dtypes = self._places[name], _BYTES if as_bytes else _FLOATS
        if place.dtype not in dtypes:
            raise UnsupportedModelError(
                f"{name} is stored as {place.dtype}, not {', '.join(dtypes)}"
            )
        if place.shape != shape:
            raise LoadError(
                f"{name} has the shape {[*place.shape]}, but config.json says {[*shape]}"
            )
        # Mapped by itself, so that the file's pages do not pile up in our memory.
        tensor = np.asarray(np.memmap(place.file, dtypes[place.dtype], "r", place.offset, shape))
        self._on_read(tensor.nbytes * is_first)
        return tensor


def _places_in(file: Path) -> Iterator[tuple[str, _Place]]:
    """The library checks a header, but hands out only copies of whole tensors."""
    try:
        with safe_open(file, "numpy") as tensors:
            names = tensors.keys()
    except SafetensorError as error:
        remedy = "Get it again: `tokenmill rm` deletes a download"
        raise LoadError(f"{file.name} is damaged ({error}). {remedy}") from error
    with file.open("rb") as content:
        header = json.loads(content.read(int.from_bytes(content.read(8), "little")))
        for name in names:
            offset = content.tell() + header[name]["data_offsets"][0]
            yield name, _Place(file, offset, header[name]["dtype"], tuple(header[name]["shape"]))


@contextmanager
def converting(
    shards: Sequence[Path], naming: Naming, dtype: str, report: Report
) -> Iterator[Checkpoint]:
    """Reports how much of it has been read."""
    bar_class = reporting_bar("converting", shards[0].name, f"Converting to {dtype}", report)
    total = sum(shard.stat().st_size for shard in shards)
    with bar_class(total=total) as bar:
        yield Checkpoint(shards, naming, bar.update)
        bar.update(total - bar.n)  # The files' headers, and what stays unread.
