"""A model's tensors by their names, and which of them nobody has asked for."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from engines.errors import LoadError, UnsupportedModelError
from engines.files.progress import Report, reporting_bar
from engines.models.description import Naming
from engines.weights.blocks import Scheme
from engines.weights.dtypes import FLOATS, numpy_type
from engines.weights.encoded import Encoded
from engines.weights.file_arrays import FileArray, Rows
from engines.weights.safetensors_header import Place, damage, places_in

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

    def read(self, name: str, *shape: int) -> NDArray[Any]:
        """All of it, in its stored type or as floats."""
        tensor = self._tensor(name, shape, as_bytes=False)
        return tensor.floats() if isinstance(tensor, Encoded) else tensor

    def packed(self, name: str, *shape: int) -> Rows:
        """One that is stored as bytes. Only the rows that are used come from the disk."""
        tensor = self._tensor(name, shape, as_bytes=True)
        rows: Rows = tensor.arrays[0] if isinstance(tensor, Encoded) else tensor
        return rows

    def matrix(self, name: str, *shape: int, transposed: bool = False) -> Encoded:
        """`shape` ends in outputs and inputs, though a `transposed` one is not stored so."""
        stored = (*shape[:-2], shape[-1], shape[-2]) if transposed else shape
        tensor = self._tensor(name, stored, as_bytes=False)
        matrix = tensor if isinstance(tensor, Encoded) else Encoded.of(tensor)
        return matrix.transposed() if transposed else matrix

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


OpenCheckpoint: TypeAlias = Callable[[], TensorNames]
"""Fetches it, if need be."""


def _renamed(name: str, naming: Naming) -> str:
    for pattern, replacement in naming.renamed:
        name = re.sub(pattern, replacement, name)
    return name


class Checkpoint(TensorNames):
    def __init__(self, files: Sequence[Path], naming: Naming, on_read: OnRead = uncounted) -> None:
        self._on_read = on_read
        self._places = {name: place for file in files for name, place in places_in(file).items()}
        super().__init__(self._places, naming)

    def shape_of(self, name: str) -> tuple[int, ...]:
        return self._place(name).shape

    def matrix(self, name: str, *shape: int, transposed: bool = False) -> Encoded:
        """Qwen3-VL's stacks of experts were published transposed, and are saved either way."""
        if shape[2:] and shape[1] != shape[2] and name in self:
            transposed = self.shape_of(name) == (shape[0], shape[2], shape[1])
        return super().matrix(name, *shape, transposed=transposed)

    def _place(self, name: str) -> Place:
        return self._places[self._stored_name(name)]

    def _open(
        self, name: str, shape: tuple[int, ...], as_bytes: bool, *, is_first: bool
    ) -> NDArray[Any] | Encoded:
        tensor = self._array(name, shape, _BYTES if as_bytes else FLOATS, is_first=is_first)
        return Encoded.of(tensor) if shape else np.asarray(tensor)

    def _array(
        self, name: str, shape: tuple[int, ...], dtypes: Mapping[str, str], *, is_first: bool
    ) -> FileArray:
        place, name = self._place(name), self._stored_name(name)
        if place.dtype not in dtypes:
            raise UnsupportedModelError(
                f"{name} is stored as {place.dtype}, not {', '.join(dtypes)}"
            )
        if place.shape != shape:
            raise LoadError(
                f"{name} has the shape {[*place.shape]}, but config.json says {[*shape]}"
            )
        tensor = FileArray(place.file, place.offset, numpy_type(dtypes[place.dtype]), shape)
        if tensor.nbytes != place.size:
            raise damage(place.file.path, f"{name} has {place.size:,} bytes for {[*shape]}")
        self._on_read(tensor.nbytes * is_first)
        return tensor


@contextmanager
def conversion_bar(shards: Sequence[Path], dtype: str, report: Report) -> Iterator[OnRead]:
    """Gives a checkpoint's `on_read`."""
    bar_class = reporting_bar("converting", shards[0].name, f"Converting to {dtype}", report)
    total = sum(shard.stat().st_size for shard in shards)
    with bar_class(total=total) as bar:
        yield bar.update
        bar.update(total - bar.n)  # The files' headers, and what stays unread.
