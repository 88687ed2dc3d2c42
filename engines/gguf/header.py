"""What a GGUF file says before its weights. No count in it is trusted."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from engines.errors import LoadError, UnsupportedModelError
from engines.weights.gguf_types import TensorType, type_numbered

MAGIC = b"GGUF"
_NUMBERS = dict(zip([*range(8), 10, 11, 12], "BbHhIif?Qqd", strict=True))
_UINT32, _STRING, _ARRAY, _UINT64 = 4, 8, 9, 10
_LENGTH = struct.Struct("<Q")
# Each is many times what any model has.
_MOST_BYTES, _MOST_ITEMS, _MOST_ENTRIES, _MOST_AXES = 2**27, 2**22, 2**17, 4


class TensorInfo(NamedTuple):
    shape: tuple[int, ...]
    """Rows before columns, as NumPy has it."""
    type: TensorType
    offset: int

    @property
    def size(self) -> int:
        return self.type.bytes_for(math.prod(self.shape))


@dataclass(frozen=True)
class Strings:
    """Kept as they are stored. As Python's strings, a vocabulary takes five times the memory."""

    data: bytes
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[str]:
        end = 0
        for _ in range(self.count):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(self.data, end)[0]
            yield self.data[start:end].decode(errors="replace")


class Header(NamedTuple):
    metadata: dict[str, Any]
    tensors: dict[str, TensorInfo]


def read_header(name: str, size: int, chunks: Iterator[bytes]) -> Header:
    """Of a file of that size. It takes no more chunks than the header needs."""
    reader = _Reader(name, size, chunks)
    reader.check_kind()
    tensor_count = reader.count("tensors", _MOST_ENTRIES, 24)
    metadata = dict(reader.entry() for _ in range(reader.count("keys", _MOST_ENTRIES, 13)))
    listed = [reader.tensor() for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        raise reader.damage(f"its alignment is {alignment!r:.20}")
    start = reader.position + -reader.position % alignment
    tensors = {key: info._replace(offset=start + info.offset) for key, info in listed}
    if len(tensors) < len(listed):
        raise reader.damage("it lists a tensor twice")
    end = start
    for key, info in sorted(tensors.items(), key=lambda item: item[1].offset):
        if info.offset < end or (info.offset - start) % alignment:
            raise reader.damage(f"{key!r:.80} is out of its place")
        end = info.offset + info.size
    if tensors and end > size:
        raise reader.cut(end)
    return Header(metadata, tensors)


class _Reader:
    def __init__(self, name: str, size: int, chunks: Iterator[bytes]) -> None:
        self._name, self._size, self._chunks = name, size, chunks
        self._data = bytearray()
        self.position = 0

    def check_kind(self) -> None:
        start = self._take(min(len(MAGIC), self._size))
        if start != MAGIC:
            kinds = {b"vers": "a pointer of Git LFS", b"<!DO": "a web page", b"": "empty"}
            kind = kinds.get(start, "no GGUF file")
            raise LoadError(f"{self._name} is {kind}. Download the model's GGUF file again")
        if (version := self._value(_UINT32)) not in (2, 3):
            kind = "is big-endian" if version and not version % 2**16 else f"has version {version}"
            raise UnsupportedModelError(
                f"{self._name} {kind}, and only GGUF's little-endian versions 2 and 3 are read"
            )

    def count(self, things: str, most: int, least_bytes: int) -> int:
        count: int = self._value(_UINT64)
        if count > most:
            raise self.damage(f"it claims {count:,} {things} in a file of {self._size:,} bytes")
        if (end := self.position + count * least_bytes) > self._size:
            raise self.cut(end)
        return count

    def entry(self) -> tuple[str, Any]:
        return self._value(_STRING), self._value(self._value(_UINT32))

    def tensor(self) -> tuple[str, TensorInfo]:
        name, axes = self._value(_STRING), self._value(_UINT32)
        if not 0 < axes <= _MOST_AXES:
            raise self.damage(f"{name!r:.80} has {axes:,} axes")
        shape = tuple(reversed([self._value(_UINT64) for _ in range(axes)]))
        if not (kind := type_numbered(number := self._value(_UINT32))):
            raise UnsupportedModelError(
                f"{self._name} stores {name!r:.80} in an unknown type, number {number}. "
                "Use another quantization of the model, such as Q4_K_M"
            )
        if shape[-1] % kind.span or not all(shape):
            raise self.damage(f"{name!r:.80} has the shape {[*shape]}, which {kind.name} cannot")
        return name, TensorInfo(shape, kind, self._value(_UINT64))

    def damage(self, cause: str) -> LoadError:
        return LoadError(f"{self._name} is damaged: {cause}. Download it again")

    def cut(self, needed: int) -> LoadError:
        return LoadError(
            f"{self._name} is cut short: it has {self._size:,} bytes, and needs at least "
            f"{needed:,}. Download it again"
        )

    def _value(self, kind: int) -> Any:
        if kind in _NUMBERS:
            layout = f"<{_NUMBERS[kind]}"
            value = struct.unpack(layout, self._take(struct.calcsize(layout)))[0]
            # The shortest decimal is what the model's config had: 1e-05, and not 9.99999975e-06.
            return float(str(np.float32(value))) if layout == "<f" else value
        if kind == _STRING:
            return self._take(self.count("bytes of text", _MOST_BYTES, 1)).decode(errors="replace")
        if kind != _ARRAY or (element := self._value(_UINT32)) not in (*_NUMBERS, _STRING):
            raise self.damage(f"a value before byte {self.position:,} has no known type")
        if element == _STRING:
            return self._strings(self.count("strings", _MOST_ITEMS, _LENGTH.size))
        dtype = np.dtype(f"<{_NUMBERS[element]}")
        count = self.count("numbers", _MOST_ITEMS, dtype.itemsize)
        return np.frombuffer(self._take(count * dtype.itemsize), dtype)

    def _strings(self, count: int) -> Strings:
        end, data = self.position, self._data
        for _ in range(count):
            if end + _LENGTH.size > len(data):
                self._fill(end + _LENGTH.size)
            end += _LENGTH.size + _LENGTH.unpack_from(data, end)[0]
        return Strings(self._take(end - self.position), count)

    def _take(self, count: int) -> bytes:
        self._fill(self.position + count)
        self.position += count
        return bytes(self._data[self.position - count : self.position])

    def _fill(self, end: int) -> None:
        if end > _MOST_BYTES:
            raise self.damage(f"its header would take {end:,} bytes")
        while len(self._data) < end:
            if end > self._size or not (chunk := next(self._chunks, b"")):
                raise self.cut(end)
            self._data += chunk
