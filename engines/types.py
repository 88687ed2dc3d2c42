"""What crosses the engine's two boundaries: requests and deltas above, batches below."""

import hashlib
import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from constraints.form import Form
from engines.sampling_params import Sampling

Logits = NDArray[np.float32]
Ids = NDArray[np.int32]
EncodedView = NDArray[np.float32]
"""As [1 + later features, tokens, width]: the embeddings, and what is added to them later."""
FinishReason = Literal["stop", "length", "tool_calls"]
Task = Literal["generation", "embedding", "rerank", "transcription", "speech"]
STEP_TOKENS = 256
"""Every runner takes a step of that many. Its plan may allow more."""
PAGE_TOKENS = 64
LONGEST_DRAFT = 24
_MORE_THAN_ANY_CONTEXT = 2**40


@dataclass(frozen=True, eq=False)
class View:
    """What a vision encoder takes at once: an image at the model's size, or one tile of it."""

    pixels: NDArray[np.uint8]
    """As [height, width, 3], in RGB."""
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    """The encoder reads (pixels - mean) / deviation, by channel."""
    grid: tuple[int, int]
    """The rows and columns of the tokens that it becomes."""


Cutter = Callable[[], Sequence[View]]
"""Decodes one image, and gives all of its views."""


@dataclass(frozen=True, eq=False)
class PendingView:
    """A view that has no pixels until the encoder comes to it."""

    cut: Cutter
    number: int
    """Among its image's views."""
    grid: tuple[int, int]
    digest: bytes
    """Of all that decides its pixels."""
    row_break: int | None = None
    """An ordinary token that stands between its rows."""

    @cached_property
    def ids(self) -> tuple[int, ...]:
        """They stand for it in a prompt. Those of its own tokens are negative."""
        drawn = hashlib.shake_128(self.digest).digest(8 * math.prod(self.grid))
        ids = np.full(self.places[-1] + 1, self.row_break or 0, np.int64)
        ids[self.places] = np.frombuffer(drawn, "<i8") | np.iinfo(np.int64).min
        return tuple(ids.tolist())

    @cached_property
    def places(self) -> NDArray[np.int64]:
        """Of its own tokens, among its ids."""
        numbers = np.arange(math.prod(self.grid), dtype=np.int64)
        return numbers if self.row_break is None else numbers + numbers // self.grid[1]


@dataclass(frozen=True)
class PlacedView:
    start: int
    """Of its ids in the prompt."""
    view: PendingView

    @property
    def end(self) -> int:
        return self.start + len(self.view.ids)


@dataclass(frozen=True)
class GenerationRequest:
    prompt: tuple[int, ...]
    sampling: Sampling = field(default_factory=Sampling)
    max_tokens: int | None = None
    stops: tuple[str, ...] = ()
    form: Form = field(default_factory=Form)
    top_logprobs: int | None = None
    """How many alternatives to report with each token. None asks for no logprobs at all."""
    choices: int = 1
    prediction: tuple[int, ...] = ()
    """What the reply may well be. It changes only the speed."""
    owner: str = ""
    """Only requests of one owner reuse each other's prefixes."""
    may_wait: bool = False
    """For any time: it is behind a request of its own caller's, which is no overload."""
    stop_ids: frozenset[int] = frozenset()
    min_tokens: int = 0
    """Nothing but `max_tokens` ends a reply that has no more than this."""
    ignores_end: bool = False
    views: tuple[PlacedView, ...] = ()
    """In the prompt's order."""
    lists_tokens: bool = False
    """Whether deltas have the sampled tokens even without logprobs."""
    must_pause: Callable[[], bool] | None = None
    """While this holds, it leaves its slot and the cores to others. The engine's thread asks."""


@dataclass(frozen=True)
class Advance:
    """What one step did for one choice."""

    written: int
    drafted: Sequence[str]
    """The source of each guess that was checked."""
    accepted: int
    """So many of the first were right."""
    cached: int
    pause: float | None
    """Seconds since its last step. None for its first token."""


Watcher = Callable[[Advance], None]


@dataclass(slots=True)
class Token:
    id: int
    piece: bytes
    logprob: float | None = None
    alternatives: tuple["Token", ...] = ()


@dataclass(frozen=True)
class Finish:
    reason: FinishReason
    completion_tokens: int
    cached_tokens: int
    reasoning_tokens: int = 0
    accepted_predictions: int = 0
    rejected_predictions: int = 0
    stop: str | None = None
    """The stop string that ended it."""


@dataclass(frozen=True)
class CallDelta:
    number: int
    name: str | None
    """Only in a call's first."""
    arguments: str


@dataclass(frozen=True)
class Delta:
    """More of one choice. Over a whole reply, the tokens' pieces join to the text."""

    choice: int
    text: str = ""
    tokens: tuple[Token, ...] = ()
    reasoning: str = ""
    calls: tuple[CallDelta, ...] = ()
    finish: Finish | None = None
    sampled: tuple[Token, ...] = ()
    """With logprobs: every token, also those that add nothing to the text."""

    def __add__(self, later: "Delta") -> "Delta":
        return Delta(
            self.choice,
            self.text + later.text,
            self.tokens + later.tokens,
            self.reasoning + later.reasoning,
            self.calls + later.calls,
            later.finish,
            self.sampled + later.sampled,
        )

    def __bool__(self) -> bool:
        return any((self.text, self.tokens, self.reasoning, self.calls, self.finish, self.sampled))


@dataclass(eq=False)
class Shortlist:
    """All that a reply can draw: the best `count` tokens, and any within `distance` of those."""

    count: int
    distance: float
    counted: NDArray[np.bool_]
    """The tokens that count among the best. Others are forbidden or lowered."""
    is_shrinking: bool
    """Whether each token stops counting once it is written."""


@dataclass(slots=True)
class Span:
    """New tokens for a slot. One that starts before the slot's end discards what follows."""

    slot: int
    start: int
    tokens: Sequence[int]
    logit_rows: int
    """How many of the last tokens need logits."""
    is_long: bool = False
    """Whether its whole text is past the cache's `longest_short_text`."""
    drafted: int = 0
    """How many of the last tokens are guesses. The next span may start at any of them."""
    views: Sequence[PlacedView] = ()
    """All that its text has."""
    encoded: Mapping[int, EncodedView] = field(default_factory=dict)
    """Those that it has tokens of, by their starts."""
    shortlist: Shortlist | None = None
    """With one, `step` may get other tokens' logits only roughly."""


Batch = Sequence[Span]
"""At most one span for each slot."""


@dataclass(frozen=True)
class WindowBlocks:
    """What windows or recurrent layers add to each block, for no more than `most` blocks."""

    block_bytes: int
    most: int


@dataclass(frozen=True)
class CacheLayout:
    """A slot's memory is committed in blocks of `block_tokens` positions."""

    block_tokens: int
    block_bytes: int
    windows: tuple[WindowBlocks, ...] = ()

    def bytes_for(self, tokens: int) -> int:
        blocks = -(-tokens // self.block_tokens)
        size = blocks * self.block_bytes
        for window in self.windows:
            size += min(blocks, window.most) * window.block_bytes
        return size

    def tokens_in(self, size: int) -> int:
        """Where every layer has a window, that may be more than any context."""
        lengths = range(self.block_tokens, _MORE_THAN_ANY_CONTEXT, self.block_tokens)
        return bisect_right(lengths, size, key=self.bytes_for) * self.block_tokens


class KVCache(ABC):
    layout: CacheLayout
    slots: int
    reusable: bool
    """Whether a new prompt can go on from a cached prefix. If not, nothing is copied."""

    longest_short_text: float = math.inf
    """A longer text has other keys from its first token on, as under LongRoPE."""

    def resumable(self, slot: int, tokens: int) -> int:
        """The latest place, within a slot's first `tokens` positions, at which a span can start."""
        return tokens if self.reusable else 0

    @abstractmethod
    def copy(self, source: int, target: int, tokens: int) -> None:
        """Give slot `target` the first `tokens` positions of slot `source`."""

    @abstractmethod
    def trim(self, slot: int, tokens: int) -> None:
        """Return the memory past a slot's first `tokens` positions to the system.

        Another model's thread may call this for an idle slot, even during a forward pass.
        """


@runtime_checkable
class ModelRunner(Protocol):
    """Owns the weights and the cache."""

    @property
    def cache(self) -> KVCache: ...

    @property
    def context(self) -> int:
        """The most positions that a slot holds."""

    @property
    def vocab_size(self) -> int: ...

    def forward(self, batch: Batch) -> Logits:
        """One row for each position that asked, in the batch's order. The caller may modify it."""


class ViewEncoder(Protocol):
    """A model's vision encoder."""

    @property
    def is_read_whole(self) -> bool:
        """Whether all of a view's tokens must be in one span, even past a step's usual size."""

    def encode(self, view: View) -> Iterator[EncodedView | None]:
        """In short pieces, between which steps may run. The last gives the result."""


@runtime_checkable
class SeeingRunner(Protocol):
    @property
    def vision(self) -> ViewEncoder | None: ...


@runtime_checkable
class RecognizerRunner(Protocol):
    """Of a model that transcribes. Each slot holds a window of sound, and a text about it."""

    slots: int
    context: int
    """The most tokens in a slot, and in a batch."""
    vocab_size: int
    mels: int

    def hear(self, slot: int, features: NDArray[np.float32], token: int) -> Logits:
        """Encodes [frames, mels] into a slot, and gives the logits after a first token."""

    def forward(self, batch: Batch) -> Logits: ...

    def scores(
        self, slot: int, tokens: Sequence[int], heads: Sequence[tuple[int, int]]
    ) -> NDArray[np.float32]:
        """Those of cross-attention, as [heads, tokens, states]. A head is (layer, number)."""


class Voice(NamedTuple):
    rate: int
    speakers: Mapping[str, int]
    """Empty unless it has several."""
    sentences: Callable[[str, int | None], Iterator[NDArray[np.float32]]]
    """From a text and a speaker to their samples, each made when it is asked for."""


@runtime_checkable
class Voices(Protocol):
    """The runner of a model that speaks. One thread calls `voice`, and reads all sentences."""

    names: list[str]

    def is_here(self, name: str) -> bool: ...

    def fetch(self, name: str) -> None: ...

    def voice(self, name: str) -> Voice: ...


class EncoderText(NamedTuple):
    ids: Sequence[int]
    second_from: int | None = None
    """Where the second segment begins, in a pair that has two."""


@dataclass(frozen=True)
class Encoder:
    """The runner of an embedding model or a cross-encoder."""

    run: Callable[[Sequence[EncoderText]], Sequence[NDArray[np.float32]]]
    """Each text's last hidden states, as [tokens, width]; or a cross-encoder's logit, as [1, 1]."""
    batch_tokens: int
    """A longer text runs by itself."""
    batch_texts: float = math.inf
    pads: bool = False
    """Whether each text costs as much as its batch's longest."""
    workers: int = 1
    """How many threads may call `run` at once."""
    long_text: float = math.inf
    """Of the texts that are longer, only one may run at a time."""


Runner = ModelRunner | Encoder | RecognizerRunner | Voices
