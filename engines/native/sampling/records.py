"""What Python and the compiled sampler hand each other."""

from typing import TypeVar

import numpy as np

from engines.generation.sampling import GROUP
from engines.native.compiler.values import F32, I8, I32, I64, Value

CHUNK = 8 * GROUP
"""The logits of one task."""
LARGEST = float(np.finfo(np.float32).max)

STAGE = {"function": None, "is_ready": None, "count": None, "queries": I64, "vocab_size": None}
"""Its record. Nothing after `is_ready` is read until that is set."""
QUERY = {
    "logits": F32, "room": F32, "answer": I32,
    "listed": I8, "most": None, "best": I32,
    "allowed": I8, "drawn_from": F32, "noise": F32, "member_noise": F32, "top_k": None,
    "repeated": I32, "repeated_count": None, "biased": I32, "biases": F32, "biased_count": None,
}  # fmt: skip
"""With no `listed` it has no ranking, and with no `allowed` no draw. Its floats follow."""
QUERY_FLOATS = ("scale", "top_p", "min_p_distance", "penalty")
QUERY_SIZE = len(QUERY) + len(QUERY_FLOATS) // 2
ANSWER = ("token", "is_damaged", "listed", "share", "top", "total")
"""Integers, then floats. The last two are the ranking's: a logit, and the weights under it."""
TOKEN, IS_DAMAGED, LISTED, SHARE, TOP, TOTAL = range(len(ANSWER))

N = TypeVar("N", int, Value)

HEADER, GROUP_ARRAYS = 16, 5
"""A query's room has a header, some values for each group, and what its filters choose among."""
BEST, WEIGHT, LIMIT = range(3)


def room_size(vocab_size: int, *, draws: bool) -> int:
    """In floats."""
    chunks = -(-vocab_size // CHUNK)
    return HEADER + GROUP_ARRAYS * group_slots(chunks) + draws * 2 * (chunks + 1) * CHUNK


def group_slots(chunks: N) -> N:
    """For a value of each group, and a vector to spare."""
    return (chunks + 2) * (CHUNK // GROUP)
