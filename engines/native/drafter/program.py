"""A drafter as stages. Its keys and values lie after the model's, in the same pages."""

from dataclasses import replace
from functools import cached_property

from engines.models import drafter as d
from engines.models.description import Activations, Attention, Residual
from engines.native.formats.dtypes import Formats
from engines.native.ops import head, residual
from engines.native.ops.draft_heads import ReducedHead, ReducedVocabulary, Shared, SharedHead
from engines.native.ops.projection import Projection, Shift
from engines.native.ops.streams import StreamMix
from engines.native.precision import Precision, everywhere
from engines.native.program import CachingStages, PlacedStage, Program, Stages
from engines.native.targets.target import Target

_OVERHEAD = 0.02  # Of a guess, in steps: its Python, its sampling, and the panels that it rescores.


class DrafterProgram(CachingStages):
    """`stages` are those with weights, in the order in which a calibration runs them."""

    def __init__(
        self, drafter: d.Drafter, model: Program, formats: Formats, precision: Precision
    ) -> None:
        self.drafter, self.model, theirs = drafter, model, model.decoder.head
        super().__init__(drafter.width, formats, everywhere(precision))
        self.page_bytes, self.state = dict(model.page_bytes), model.state
        if drafter.embedding:
            self.tables = {drafter.embedding: (theirs.vocab_size, drafter.width)}
        self.layers = drafter.layers or (len(model.decoder.blocks),)
        self.from_model: list[PlacedStage] = []
        """Those whose weights are made of the model's tensors."""
        self.following = self._place_reading()
        """What runs after each of the model's steps."""
        entry = [self.place(Projection, own) for own in drafter.entry]
        blocks = self._place_blocks()
        self.guessing = [*entry, *blocks, *(self.place(Projection, own) for own in drafter.exit)]
        if drafter.streams:
            self.guessing.append(self.place(StreamMix, drafter.streams))
        if drafter.has_keys:
            self.following += [] if drafter.masked else entry
            self.following += [self._caching(own) for own in blocks if own.stage.resources.pages]
        self.head = self._place_head()
        """Unless the drafter has its own, it is a variant of the model's."""

    def without(self, left_out: list[PlacedStage]) -> Stages:
        part = self.part([placed for placed in self.stages if placed not in left_out])
        part.tables = self.tables
        return part

    @property
    def written(self) -> dict[str, int]:
        """The width of each kind of rows that its stages write, besides the stream."""
        drafter, features = self.drafter, self._features
        outputs = (own.output for own in (features, *drafter.entry, *drafter.exit))
        widths = {name: width for name, width in outputs if name != d.STREAM}
        return widths | {d.PREVIOUS: features.output.width}

    def cost(self, target: Target, drafted: int, asks: int) -> float:
        """Of guessing one more token for each of `asks`, in the model's steps of one token."""
        masked, total = self.drafter.masked, _OVERHEAD
        in_blocks = asks * (masked.size * (not drafted) if masked else 1)
        for (read, sparse), rows in zip(self._shares, (in_blocks, asks), strict=True):
            total += read + (read * target.schedule.token_cost + sparse) * (rows - 1) if rows else 0
        return total

    @cached_property
    def _shares(self) -> list[tuple[float, float]]:
        """What its blocks and its head read, in all and of experts, beside what the model does."""
        parts, whole = map(self.part, (self.guessing, [self.head])), self.model.read_bytes
        return [(own.read_bytes / whole, own.sparse_bytes / whole) for own in parts]

    @property
    def _features(self) -> d.Projection:
        """The first that makes them."""
        if self.drafter.reading:
            return self.drafter.reading[0]
        hidden, features = (Activations(name, self.model.width) for name in (d.HIDDEN, d.FEATURES))
        return d.normalised(hidden, self.model.decoder.head.norm, features)

    def _place_reading(self) -> list[PlacedStage]:
        drafter = self.drafter
        placed = [self.place(Projection, own) for own in drafter.reading or [self._features]]
        self.from_model += [] if drafter.reading else placed
        if drafter.has_keys and not drafter.masked:
            placed.append(self.place(Shift, self._features.output))
        return placed

    def _place_blocks(self) -> list[PlacedStage]:
        lenders = {
            own.pages.window: own.precision.cache
            for own in (placed.stage.resources for placed in self.model.stages)
            if own.pages and not own.pages.is_borrowed
        }
        placed, naming = [], self.drafter.naming
        for index, block in enumerate(self.drafter.blocks, self.drafter.first_block):
            for branch in block.branches:
                own, prefix = self.precisions(0), naming.block.format(index)
                if isinstance(branch.body, Attention) and not self.drafter.has_keys:
                    own = own._replace(cache=lenders[branch.body.window])
                placed.append(self.place(residual.Residual, branch, prefix, index, own))
        return placed

    def _caching(self, placed: PlacedStage) -> PlacedStage:
        """An attention that only writes its keys and values."""
        branch = placed.stage.description
        reads = self._features.output if self.drafter.masked else branch.body.reads
        attention = replace(branch.body, only_caches=True, reads=reads)
        return self.variant(
            placed, residual.Residual, Residual(branch.before, attention, streams=branch.streams)
        )

    def _place_head(self) -> PlacedStage:
        own, tokens, theirs = self.drafter.head, self.drafter.tokens, self.model.decoder.head
        if own and tokens:
            return self.place(ReducedHead, ReducedVocabulary(own, tokens, theirs.vocab_size))
        if own:
            return self.place(head.Head, own)
        shared = Shared(theirs, self.model.is_sketched)
        return self.model.variant(self.model.head, SharedHead, shared)
