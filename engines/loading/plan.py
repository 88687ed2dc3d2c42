"""What an engine offers to do with a model, known before any weights are fetched."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from engines.files.model_files import ModelFiles
from engines.files.progress import Report
from engines.memory import HOST, Device
from engines.options import ModelSpec
from engines.types import STEP_TOKENS, CacheLayout, Runner

NO_CACHE = CacheLayout(block_tokens=2**20, block_bytes=1)

Opener = Callable[[int], Runner]
"""Loads the weights, for a context of the given length."""


class OnDisk(NamedTuple):
    """The experts that are not in memory."""

    experts: int
    size: int


class Offloading(NamedTuple):
    """For a model whose experts may stay on disk."""

    least_bytes: int
    """Of `weight_bytes` and `step_bytes` together."""
    plan_for: Callable[[int], "Plan"]
    """From how many those may have."""


@dataclass(frozen=True)
class Plan:
    dtype: str
    files: Sequence[str]
    """The weights that it reads."""
    weight_bytes: int
    """An estimate of their size in memory."""
    layout: CacheLayout
    trained_context: int | None
    prepare: Callable[[Report], Opener]
    """Downloads and converts. May still find the model unsupported."""
    device_name: str = "cpu"
    memory: Device = HOST
    """Whose memory it takes. A Mac's GPU shares the host's."""
    automatic: bool = True
    """Whether `dtype: auto` may pick it."""
    token_cost: float = 0.25
    """What one more token adds to a step of one, as a share of its time. Rather too high."""
    takes_drafts: bool = True
    """False where the other tokens of a step would change a token's logits."""
    read_share: float = 1
    """Of the weights, what one token reads."""
    step_tokens: int = STEP_TOKENS
    """The most that its runner takes in a step."""
    step_bytes: int = 0
    """What such a step needs beside the weights and the slots' own cache."""
    conversion: Path | None = None
    """The folder that `prepare` fills."""
    conversion_bytes: int = 0
    reads_files: bool = True
    """Whether it needs its `files` even once it has been converted."""
    note: str | None = None
    """A limit that the operator should know of."""
    sees: bool = False
    """Whether its runner encodes images."""
    drafter: str | None = None
    """The kind of the one that its runner has."""
    offloading: Callable[[], Offloading | None] = lambda: None
    on_disk: OnDisk | None = None
    disk_note: str | None = None
    """What it costs that memory or the disk is short."""
    is_outdated: Callable[[], bool] = lambda: False
    """After `prepare`: whether that found out what a new plan would have to allow for."""


Planner = Callable[[ModelFiles, ModelSpec], Sequence[Plan]]
"""A plan for each dtype, the best first. Raises UnsupportedModelError if there is none."""
