"""A model's tensors by their names, and which of them nobody has asked for."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from engines.errors import LoadError, UnsupportedModelError
from engines.files.progress import Report, reporting_bar
from engines.models.description import Naming
from engines.weights.blocks import Scheme
from engines.weights.dtypes import FLOATS, numpy_type
from engines.weights.encoded import Encoded

_BYTES = {"U8": "uint8"}

OnRead: TypeAlias = Callable[[int], object]
"""Is told each tensor's bytes, when it is first read."""


def uncounted(_size: int) -> None:
    pass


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
        """In its stored type, or as floats. Only the parts that are used come from the disk."""
        tensor = self._tensor(name, shape, as_bytes)
        return tensor.floats() if isinstance(tensor, Encoded) else tensor

    def matrix(self, name: str, *shape: int, transposed: bool = False) -> Encoded:
        """`shape` ends in outputs and inputs, though a `transposed` one is not stored so."""
        if transposed:
            return Encoded.of(self.read(name, *shape[:-2], shape[-1], shape[-2]).mT)
        tensor = self._tensor(name, shape, as_bytes=False)
        return tensor if isinstance(tensor, Encoded) else Encoded.of(tensor)

    def skip(self, name: str) -> None:
        """For a tensor that another replaces."""
        self._unread.discard(str(self._find(name)))

    def shape_of(self, name: str) -> tuple[int, ...]:
        raise NotImplementedError

    def scheme_of(self, name: str) -> Scheme | None:
        """If the matrix is stored in one."""
        return None

    def _tensor(self, name: str, shape: tuple[int, ...], as_bytes: bool) -> NDArray[Any] | Encoded:
        is_first = self._mark_read(name)
        return self._open(name, shape, as_bytes, is_first=is_first)

    def _mark_read(self, name: str) -> bool:
        """Whether this is the first time."""
        if (found := self._find(name)) is None:
            raise UnsupportedModelError(f"its weights lack the tensor {name}")
        is_first = found in self._unread
        self._unread.discard(found)
        return is_first

    def _stored_name(self, name: str) -> str:
        return self._stored[str(self._find(name))]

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
    ) -> NDArray[Any] | Encoded:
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
    def __init__(self, files: Sequence[Path], naming: Naming, on_read: OnRead = uncounted) -> None:
        self._on_read = on_read
        self._places = {name: place for file in files for name, place in _places_in(file)}
        super().__init__(self._places, naming)

    def shape_of(self, name: str) -> tuple[int, ...]:
        return self._place(name).shape

    def matrix(self, name: str, *shape: int, transposed: bool = False) -> Encoded:
        """Qwen3-VL's stacks of experts were published transposed, and are saved either way."""
        if shape[2:] and shape[1] != shape[2] and name in self:
            transposed = self.shape_of(name) == (shape[0], shape[2], shape[1])
        return super().matrix(name, *shape, transposed=transposed)

    def _place(self, name: str) -> _Place:
        return self._places[self._stored_name(name)]

    def _open(
        self, name: str, shape: tuple[int, ...], as_bytes: bool, *, is_first: bool
    ) -> NDArray[Any] | Encoded:
        return self._mapped(name, shape, _BYTES if as_bytes else FLOATS, is_first=is_first)

    def _mapped(
        self, name: str, shape: tuple[int, ...], dtypes: Mapping[str, str], *, is_first: bool
    ) -> NDArray[Any]:
        place, name = self._place(name), self._stored_name(name)
        if place.dtype not in dtypes:
            raise UnsupportedModelError(
                f"{name} is stored as {place.dtype}, not {', '.join(dtypes)}"
            )
        if place.shape != shape:
            raise LoadError(
                f"{name} has the shape {[*place.shape]}, but config.json says {[*shape]}"
            )
        # Mapped by itself, so that the file's pages do not pile up in our memory.
        tensor = np.asarray(
            np.memmap(place.file, numpy_type(dtypes[place.dtype]), "r", place.offset, shape)
        )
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
def conversion_bar(shards: Sequence[Path], dtype: str, report: Report) -> Iterator[OnRead]:
    """Gives a checkpoint's `on_read`."""
    bar_class = reporting_bar("converting", shards[0].name, f"Converting to {dtype}", report)
    total = sum(shard.stat().st_size for shard in shards)
    with bar_class(total=total) as bar:
        yield bar.update
        bar.update(total - bar.n)  # The files' headers, and what stays unread.
