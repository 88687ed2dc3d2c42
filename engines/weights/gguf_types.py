"""The types of GGUF's tensors, and how their rows become `Blocks` or floats."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from engines.errors import UnsupportedModelError
from engines.weights import blocks as schemes
from engines.weights.blocks import Blocks, Scheme, bit_fields, mxfp4_blocks
from engines.weights.dtypes import FLOATS, numpy_type
from engines.weights.encoded import Encoded
from engines.weights.file_arrays import Rows
from tokenizers_ext.imports import LATE_IMPORT

Bytes: TypeAlias = NDArray[np.uint8]


def _simple(scheme: Scheme, spans: Bytes) -> Blocks:
    """A scale; any offset; any fifth bits; the codes."""
    floats = spans[:, : 4 if scheme.offsets else 2].view(np.float16)
    if scheme.bits == 8:
        return Blocks(scheme, spans[:, 2:] ^ np.uint8(128), floats)
    codes = bit_fields(spans[:, -16:], 4, 16)
    if scheme.bits == 5:
        codes |= np.unpackbits(spans[:, -20:-16], axis=1, bitorder="little") << 4
    return Blocks(scheme, codes, floats[:, 0], offsets=floats[:, 1] if scheme.offsets else None)


def _with_minimums(scheme: Scheme, spans: Bytes) -> Blocks:
    """Two floats; twelve bytes of sub-scales and sub-offsets; any fifth bits; the nibbles."""
    # Four bytes at a time, since NumPy is slow on rows that short.
    floats, (scales, offsets, nibbles) = spans[:, :4].view(np.float16), spans[:, 4:16].view("<u4").T
    sub_scales, sub_offsets = (
        np.stack([own & 0x3F3F3F3F, low & 0x0F0F0F0F | own >> 2 & 0x30303030], 1).view(np.uint8)
        for own, low in ((scales, nibbles), (offsets, nibbles >> 4))
    )
    codes = bit_fields(spans[:, -128:], 4, 32)
    if scheme.bits == 5:
        codes |= bit_fields(spans[:, 16:48], 1, 32) << 4
    return Blocks(scheme, codes, floats[:, 0], sub_scales, -floats[:, 1], sub_offsets)


def _six_bits(scheme: Scheme, spans: Bytes) -> Blocks:
    codes = bit_fields(spans[:, :128], 4, 64)
    codes |= bit_fields(spans[:, 128:192], 2, 32) << 4
    return Blocks(scheme, codes, spans[:, 208:].view(np.float16), spans[:, 192:208].view(np.int8))


def _table_with_sub_scales(scheme: Scheme, spans: Bytes) -> Blocks:
    sub_scales = (bit_fields(spans[:, 4:8], 4) | bit_fields(spans[:, 2:4], 2) << 4).view(np.int8)
    scales = spans[:, :2].view(np.float16)
    return Blocks(scheme, bit_fields(spans[:, 8:], 4, 16), scales, sub_scales - 32)


def _mxfp4(_scheme: Scheme, spans: Bytes) -> Blocks:
    return mxfp4_blocks(bit_fields(spans[:, 1:], 4, 16), spans[:, 0])


_READERS: dict[Scheme, Callable[[Scheme, Bytes], Blocks]] = {
    **dict.fromkeys([schemes.Q4_0, schemes.Q4_1, schemes.Q5_0, schemes.Q5_1], _simple),
    **dict.fromkeys([schemes.Q8_0, schemes.IQ4_NL], _simple),
    **dict.fromkeys([schemes.Q4_K, schemes.Q5_K], _with_minimums),
    schemes.Q6_K: _six_bits,
    schemes.IQ4_XS: _table_with_sub_scales,
    schemes.MXFP4: _mxfp4,
}
EXACT = {scheme.name: scheme for scheme in _READERS}


@dataclass(frozen=True)
class TensorType:
    name: str
    span: int
    span_bytes: int

    @property
    def scheme(self) -> Scheme | None:
        """If its weights can be used as they are."""
        return EXACT.get(self.name)

    def bytes_for(self, weights: int) -> int:
        return weights // self.span * self.span_bytes

    def encoded(self, rows: Rows) -> Encoded:
        if self.name in FLOATS:
            return Encoded.of(rows.view(numpy_type(FLOATS[self.name])))
        inputs = rows.shape[-1] // self.span_bytes * self.span
        decoder = partial(self._blocks, self.scheme) if self.scheme else self._floats
        return Encoded((rows,), inputs, decoder, self.name)

    def _blocks(self, scheme: Scheme, rows: Bytes) -> Blocks:
        blocks = _READERS[scheme](scheme, rows.reshape(-1, self.span_bytes))
        return blocks.mapped(lambda field: field.reshape(len(rows), -1))

    def _floats(self, rows: Bytes) -> NDArray[Any]:
        import gguf

        try:
            return gguf.dequantize(rows, gguf.GGMLQuantizationType[self.name])
        except NotImplementedError as error:
            raise UnsupportedModelError.feature(f"tensors of the type {self.name}") from error


@cache
def _types() -> dict[int, TensorType]:
    with LATE_IMPORT:
        from gguf import GGML_QUANT_SIZES

    return {kind.value: TensorType(kind.name, *sizes) for kind, sizes in GGML_QUANT_SIZES.items()}


def type_numbered(number: int) -> TensorType | None:
    return _types().get(number)


@cache
def type_named(name: str) -> TensorType:
    return next(kind for kind in _types().values() if kind.name == name)
