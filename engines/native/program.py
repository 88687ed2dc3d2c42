"""A description as a list of stages, with the place of each one's weights and state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from engines.cache.recurrent import StateSize
from engines.errors import UnsupportedModelError
from engines.models import description as d
from engines.models.description import Block, Decoder, Naming, NGrams
from engines.native.compiler.code import Kernel
from engines.native.formats.dtypes import Formats
from engines.native.formats.format import BLOCK
from engines.native.ngram_tables import ID_BYTES, ngrams_of
from engines.native.ops import altup
from engines.native.ops.embedding import embedding_shapes
from engines.native.ops.head import Head
from engines.native.ops.images import AddFeatures
from engines.native.ops.layer_inputs import LayerEmbeddings
from engines.native.ops.ngrams import NGramInput
from engines.native.ops.residual import Residual
from engines.native.ops.streams import StreamMix
from engines.native.precision import CAREFUL, Precision, Precisions
from engines.native.resources import Resources
from engines.native.sampling.kernel import SamplingStage
from engines.native.stage import Operation, Stage
from engines.native.targets.target import Target
from engines.weights.tables import Shapes

Kind: TypeAlias = Callable[[Any, Resources], Operation]

_KINDS: dict[type, Kind] = {
    d.Residual: Residual,
    d.NGramInput: NGramInput,
    d.StreamMix: StreamMix,
    d.Prediction: altup.Prediction,
    d.Correction: altup.Correction,
    d.AltUp: altup.End,
}
# A head has a sketch if it is that large beside the layers, and has many panels to skip.
_SKETCHED_SHARE, _LEAST_SKETCHED_TOKENS = 0.04, 2**14


@dataclass(frozen=True)
class PlacedStage:
    stage: Stage
    prefix: str
    """Of its tensors' names."""
    layer: int
    weight_offset: int
    state_offset: int
    log_offset: int


class Stages:
    """Of a decoder or an encoder."""

    def __init__(self, width: int, formats: Formats, precisions: Precisions) -> None:
        if width % BLOCK:
            raise UnsupportedModelError.feature(
                f"a hidden size of {width} (no multiple of {BLOCK})"
            )
        self.width, self.formats, self.precisions = width, formats, precisions
        self.stages: list[PlacedStage] = []
        self.weight_bytes = 0
        self.kinds: dict[Stage, Stage] = {}
        self.tables: Shapes = {}
        """What Python looks rows up in, before a step."""
        self.ngrams: list[NGrams] = []
        """The same, but in the model's own files."""

    @property
    def kernels(self) -> list[Kernel]:
        """Those that its stages call."""
        return [kernel for stage in self.kinds for kernel in stage.resources.kernels]

    @property
    def read_bytes(self) -> float:
        """For one token."""
        resources = (placed.stage.resources for placed in self.stages)
        return sum(own.weight_bytes - own.unread_bytes for own in resources)

    @property
    def sparse_bytes(self) -> float:
        """Those of them that a token picks for itself."""
        return sum(placed.stage.resources.sparse_bytes for placed in self.stages)

    def sharing_pages(self) -> set[int]:
        """The numbers of the stages that read another's keys and values, and of those others."""
        owners, sharing = dict[int | None, int](), set[int]()
        for number, placed in enumerate(self.stages):
            if (pages := placed.stage.resources.pages) and pages.is_borrowed:
                sharing |= {owners[pages.window], number}
            elif pages:
                owners[pages.window] = number
        return sharing

    def place(
        self,
        kind: Kind,
        description: Any,
        prefix: str = "",
        layer: int = 0,
        precision: Precision | None = None,
    ) -> PlacedStage:
        stage = self._stage(
            kind, description, prefix, precision or self.precisions(len(self.stages))
        )
        stage = self.kinds.setdefault(stage, stage)
        offsets = self._claim_state(stage.resources)
        self.stages.append(placed := PlacedStage(stage, prefix, layer, self.weight_bytes, *offsets))
        self.weight_bytes += stage.resources.weight_bytes
        return placed

    def variant(self, placed: PlacedStage, kind: Kind, description: Any) -> PlacedStage:
        """Another operation on that one's weights and state. It claims them in the same order."""
        stage = self.stage_like(placed, kind, description)
        assert stage.resources.offsets.items() <= placed.stage.resources.offsets.items()
        return replace(placed, stage=stage)

    def stage_like(self, placed: PlacedStage, kind: Kind, description: Any) -> Stage:
        """With that one's formats and precision."""
        return self._stage(kind, description, placed.prefix, placed.stage.resources.precision)

    def part(self, stages: Sequence[PlacedStage]) -> "Stages":
        """Those that run together."""
        part = Stages(self.width, self.formats, self.precisions)
        part.stages, part.kinds = [*stages], {placed.stage: placed.stage for placed in stages}
        return part

    def _stage(self, kind: Kind, description: Any, prefix: str, precision: Precision) -> Stage:
        resources = Resources(self.width, lambda name: self.formats(prefix + name), precision)
        return Stage.of(kind, description, resources)

    def place_block(self, block: Block, naming: Naming, index: int) -> None:
        for part in filter(None, [block.before, *block.branches, block.after]):
            self.place(_KINDS[type(part)], part, naming.block.format(index), index)

    def _claim_state(self, resources: Resources) -> tuple[int, int]:
        """Where the next stage's state and log begin. An encoder's layers reuse the same pages."""
        return 0, 0


class CachingStages(Stages):
    """They keep their state from step to step."""

    def __init__(self, width: int, formats: Formats, precisions: Precisions) -> None:
        super().__init__(width, formats, precisions)
        self.page_bytes: dict[int | None, int] = {}
        """By window. The layers that have the same one share their pages."""
        self.state = StateSize()
        self.stages_with_state = 0
        """Those up to the last that keeps any. Later ones matter only to logits."""

    def _claim_state(self, resources: Resources) -> tuple[int, int]:
        state_offset, log_offset = self.state
        if pages := resources.pages:
            if not pages.is_borrowed:
                self.page_bytes[pages.window] = self.page_bytes.get(pages.window, 0) + pages.size
            if (state_offset := self.page_bytes.get(pages.window, 0) - pages.size) < 0:
                raise UnsupportedModelError.feature("keys that are shared with no earlier layer")
        self.state = self.state.plus(resources.state)
        if any(resources.state) or (pages and not pages.is_borrowed):
            self.stages_with_state = len(self.stages) + 1
        return state_offset, log_offset


class Program(CachingStages):
    def __init__(self, decoder: Decoder, formats: Formats, precisions: Precisions) -> None:
        super().__init__(decoder.width, formats, precisions)
        self.decoder, self.tables = decoder, embedding_shapes(decoder)
        self.ngrams = ngrams_of(decoder)
        if self.ngrams:
            self.page_bytes[None] = ID_BYTES
        if decoder.embedding.per_layer:
            self.place(LayerEmbeddings, decoder.embedding.per_layer)
        if isinstance(decoder.streams, d.AltUp):
            self.place(altup.Start, decoder.streams.first)
        self.block_starts = [len(self.stages)]
        """How many stages come before each block, and before the head."""
        for index, block in enumerate(decoder.blocks):
            self.place_block(block, decoder.naming, index)
            if decoder.images and index < decoder.images.later_features:
                self.place(AddFeatures, "features", layer=index)
            self.block_starts.append(len(self.stages))
        if decoder.streams:
            self.place(_KINDS[type(decoder.streams)], decoder.streams)
        tokens = decoder.head.vocab_size
        is_large = tokens * self.width >= _SKETCHED_SHARE * self.products_a_token
        self.is_sketched = is_large and tokens >= _LEAST_SKETCHED_TOKENS
        self.place(partial(Head, is_sketched=self.is_sketched), decoder.head)

    @property
    def head(self) -> PlacedStage:
        return self.stages[-1]

    @property
    def kernels(self) -> list[Kernel]:
        return [*super().kernels, SamplingStage()]

    def with_careful_feed_forwards(self) -> "Program":
        """And a careful head. It has the same weights, and keeps the same state."""

        def precision(number: int) -> Precision:
            own = self.stages[number].stage.resources
            return self.precisions(number) if own.pages or any(own.state) else CAREFUL

        return self.at(precision)

    def at(self, precisions: Precisions) -> "Program":
        return Program(self.decoder, self.formats, precisions)

    @property
    def read_share(self) -> float:
        """Of the weights, what one token reads."""
        return self.read_bytes / self.weight_bytes

    def token_cost(self, target: Target) -> float:
        """What one more token adds to a step of one: its arithmetic, and experts of its own."""
        return min(1, target.schedule.token_cost + self.sparse_bytes / self.read_bytes)

    @property
    def products_a_token(self) -> float:
        """Of a prompt's token with the weights. Only its last one meets the head."""
        layers = [placed.stage.resources for placed in self.stages[: self.stages_with_state]]
        return sum(
            matrix.outputs * matrix.inputs * (own.chosen_experts if matrix.experts > 1 else 1)
            for own in layers
            for matrix in own.inputs
        )
