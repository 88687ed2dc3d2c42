"""Prefetches for a long run of memory that is read once, in order."""

from engines.native.compiler.values import I8, Array
from engines.native.targets.target import Target
from engines.system.buffers import LINE

_PAGE = 4096


def lead_bytes(target: Target) -> int:
    """How far ahead to prefetch."""
    return max(2, target.schedule.read_streams) * _PAGE


def in_streams(place: Array) -> Array:
    """What to prefetch for a place: lines of several pages in turn, and each line once.

    The CPU's own prefetcher follows each page apart, and then has more reads in flight.
    """
    streams = place.code.target.schedule.read_streams
    if streams == 1:
        return place
    offset = place.address & (streams * _PAGE - 1)
    page, line = offset // LINE % streams, offset // (LINE * streams)
    return (place.address - offset + page * _PAGE + line * LINE).pointer(I8)
