"""A native runner of a published shape, built in memory on random weights, for speed alone.

It may have only some of the shape's layers. Its weights are a few random panels, repeated.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import cycle, islice
from typing import Any, cast

import numpy as np
import tokenizers
from numpy.typing import NDArray

from engines.generation.vocabulary import Vocabulary
from engines.models.config import ModelConfig
from engines.models.description import Decoder, Linear, Naming
from engines.models.drafter import Drafter
from engines.models.families import describe, describe_own_drafter
from engines.native import weights_file
from engines.native.compiler.store import KernelStore
from engines.native.drafter.program import DrafterProgram
from engines.native.drafter.runner import ConvertedDrafter
from engines.native.formats.dtypes import DTYPES, Formats
from engines.native.precision import FAST, everywhere
from engines.native.program import Program, Stages
from engines.native.runner import NativeRunner
from engines.native.targets.host import host_targets
from engines.native.targets.target import Target
from engines.native.tensors import Matrix, Tensor
from engines.system.cores import default_threads
from engines.weights.blocks import Q4_K, Q5_0, Q6_K, Q8_0, Blocks, Scheme
from engines.weights.checkpoint import TensorNames
from engines.weights.conversion import Conversion
from engines.weights.encoded import Encoded
from server.config.load import load_config
from tokenizers_ext.tokenizer import Tokenizer

WEIGHTS = ("q8", "Q4_K_M")
_DISTINCT_ROWS, _DISTINCT_HEAD_ROWS = 128, 2048
_CONTEXT = 2**17
_LOGIT_SPREAD = 4  # Then few tokens are likely, as in a trained model.
_UPDATE_SPREAD = 0.02  # Each token stays itself, and so picks experts of its own.


def _q4_k_m(width: int, name: str) -> Scheme:
    """As llama.cpp mixes it: six bits for the head, and for two matrices in half of the layers."""
    layer = re.search(r"\d+", name)
    has_more = not layer or (int(layer[0]) % 2 and name.endswith(("v_proj", "down_proj")))
    if width % Q4_K.span and not name.endswith("down_proj"):
        return Q8_0 if has_more else Q5_0
    return Q6_K if has_more else Q4_K


def _random_blocks(scheme: Scheme, inputs: int, spread: float, rows: NDArray[Any]) -> Blocks:
    rng, spans = np.random.default_rng(rows[0]), -(-inputs // scheme.span)
    codes = rng.integers(1, 2**scheme.bits, (len(rows), spans * scheme.span), np.uint8)
    scales = np.full((len(rows), spans), spread / codes.std(), np.float16)
    if not scheme.sub_span:
        return Blocks(scheme, codes, scales)
    size = len(rows), codes.shape[1] // scheme.sub_span
    sub_scales = rng.integers(1, 8, size, np.uint8 if scheme.offsets else np.int8)
    offsets = (scales * -(2 ** (scheme.bits - 3)), sub_scales) if scheme.offsets else ()
    return Blocks(scheme, codes, scales / 4, sub_scales, *offsets)


class _RandomTensors(TensorNames):
    """It has every name. A matrix in a `stored` scheme comes as from a quantised file."""

    def __init__(self, spread: float = 1, stored: Scheme | None = None, seed: int = 0) -> None:
        super().__init__([], Naming())
        self._spread, self._stored_scheme = spread, stored
        self._rng = np.random.default_rng(seed)

    def _tensor(self, name: str, shape: tuple[int, ...], as_bytes: bool) -> NDArray[Any] | Encoded:
        if len(shape) < 2:
            return np.full(shape, -3 if "A_log" in name else "norm" in name, np.float32)
        spread = self._spread * shape[-1] ** -0.5
        if scheme := self._stored_scheme:
            decoder = partial(_random_blocks, scheme, shape[-1], spread)
            return Encoded((np.arange(shape[0]),), shape[-1], decoder)
        return self._rng.standard_normal(shape, np.float32) * np.float32(spread)


def _converted(tensor: Tensor, source: TensorNames) -> NDArray[np.uint8]:
    pieces = tensor.converted(source, "")
    return np.concatenate([piece().reshape(-1).view(np.uint8) for piece in pieces])


@cache
def _panels(matrix: Matrix, rows: int, spread: float) -> NDArray[np.uint8]:
    few = replace(matrix, source=Linear(("random",)), parts=(rows,), experts=1, arrangement=None)
    scheme = matrix.weight_format.scheme
    source = _RandomTensors(spread, None if scheme.is_balanced else scheme)
    return _converted(replace(few, tied_to=None), source)[: few.term_bytes]


def _fill_matrix(matrix: Matrix, is_head: bool, into: NDArray[np.uint8]) -> None:
    is_update = matrix.source.tensors[0].endswith(("o_proj", "out_proj", "down_proj"))
    spread = _LOGIT_SPREAD if is_head else _UPDATE_SPREAD if is_update else 1
    panels = _panels(matrix, _DISTINCT_HEAD_ROWS if is_head else _DISTINCT_ROWS, spread)
    for start in range(0, matrix.order_offset, len(panels)):
        room = into[start : matrix.order_offset][: len(panels)]
        room[:] = panels[: len(room)]
    into[matrix.factor_offset : matrix.centre_offset].view(np.float32)[:] = 1


@dataclass(frozen=True)
class _RandomFile:
    """Stands in for a conversion's files: its weights, and its table of embeddings."""

    program: Stages

    @property
    def size(self) -> int:
        return 4 * math.prod(*self.program.tables.values())

    def read(self, start: int, size: int) -> None:
        """A table checks its rows so. These have no sums."""

    def stamp(self) -> None:
        """They never change."""

    def read_again(self, start: int, into: memoryview) -> None:
        values = _embeddings(self.program.width)
        first = start // len(into) * 61 % (len(values) - self.program.width)
        into[:] = values[first : first + self.program.width].view(np.uint8).data

    def read_all(self, into: NDArray[np.uint8], on_read: Callable[[int], object]) -> None:
        distinct = {placed.weight_offset: placed for placed in self.program.stages}
        for number, placed in enumerate(distinct.values()):
            for tensor, offset in placed.stage.resources.offsets.items():
                room = into[placed.weight_offset + offset :]
                if isinstance(tensor, Matrix):
                    _fill_matrix(tensor, placed is self.program.stages[-1], room)
                else:
                    content = _converted(tensor, _RandomTensors(seed=number))
                    room[: len(content)] = content


@cache
def _embeddings(width: int) -> NDArray[np.float32]:
    """A token's row is a window on these."""
    values = np.random.default_rng(1).standard_normal(2**20, np.float32)
    return values * np.float32(_LOGIT_SPREAD * width**-0.5)


class _RandomConversion:
    identity = "random"

    def __init__(self, program: Stages) -> None:
        self.files = [weights_file.WEIGHTS, *(f"{name}.float32" for name in program.tables)]
        self._file = _RandomFile(program)

    def open(self, _name: str) -> _RandomFile:
        return self._file


def vocabulary_of(size: int) -> Vocabulary:
    words = {f"word{id_}": id_ for id_ in range(size)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(words, []))
    backend.decoder = tokenizers.decoders.ByteLevel()
    return Vocabulary(Tokenizer.of(backend), size, [0])


def program_of(decoder: Decoder, weights: str) -> Program:
    formats: Formats = DTYPES["q8"] if weights == "q8" else partial(_q4_k_m, decoder.width)
    return Program(decoder, formats, everywhere(FAST))


@dataclass(frozen=True)
class RandomModel:
    whole: Program
    program: Program
    """With the layers that are built."""
    drafter: Drafter | None

    @classmethod
    def of(cls, config: dict[str, Any], weights: str, size: float) -> "RandomModel":
        """With as many layers as fit in about `size` bytes, and at least one of each kind."""
        decoder = describe(ModelConfig(config))
        whole, layers = program_of(decoder, weights), len(decoder.blocks)
        period = 2 if len({*decoder.blocks[:4]}) == 1 else 4
        in_layers = whole.stages[-1].weight_offset
        fitting = int((size - whole.weight_bytes + in_layers) / in_layers * layers)
        blocks = decoder.blocks[: max(period, fitting - fitting % period)]
        program = program_of(replace(decoder, blocks=blocks), weights)
        return cls(whole, program, describe_own_drafter(ModelConfig(config)))

    def at_full_depth(self) -> "RandomModel":
        """With all of the layers. They use the weights of those that are built, in turn."""
        deep, (*built, last) = self.whole.at(everywhere(FAST)), self.program.stages
        sources = [*islice(cycle(built), len(deep.stages) - 1), last]
        deep.stages = [
            replace(placed, weight_offset=source.weight_offset)
            for placed, source in zip(deep.stages, sources, strict=True)
        ]
        deep.weight_bytes = self.program.weight_bytes
        return replace(self, program=deep)

    def repeats(self, stage: int) -> float:
        """How many of the whole model's stages that one stands for."""
        each = len(self.whole.decoder.blocks) / len(self.program.decoder.blocks)
        return each if stage < len(self.program.stages) - 1 else 1

    def open(
        self,
        slots: int,
        threads: int = 0,
        *,
        has_drafter: bool = False,
        target: Target | None = None,
    ) -> NativeRunner:
        drafter = None
        if self.drafter and has_drafter:
            own = DrafterProgram(self.drafter, self.program, self.program.formats, FAST)
            drafter = ConvertedDrafter(cast(Conversion, _RandomConversion(own)), own)
        return NativeRunner(
            cast(Conversion, _RandomConversion(self.program)),
            self.program,
            target or host_targets()[0],
            _CONTEXT,
            slots=slots,
            threads=threads or default_threads(),
            store=KernelStore(load_config().cache_dir),
            drafter=drafter,
            on_read=lambda _: None,
        )
