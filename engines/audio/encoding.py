"""From samples to a file's bytes, as they come. Nothing that is written is changed later."""

import io
import math
from collections.abc import Generator, Iterable
from fractions import Fraction
from itertools import chain
from typing import TYPE_CHECKING, Literal, NamedTuple

from engines.audio.decoding import Samples
from tokenizers_ext.imports import LATE_IMPORT

if TYPE_CHECKING:
    from av.filter import Graph

AudioFormat = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]
_RATE = 24000  # OpenAI's. Nothing in `pcm` could say another.
_SLOWEST_TEMPO = 0.5  # Of one filter.


class _Format(NamedTuple):
    media_type: str
    container: str
    codec: str
    bit_rate: int = 0


FORMATS: dict[AudioFormat, _Format] = {
    "mp3": _Format("audio/mpeg", "mp3", "libmp3lame", 64000),
    "opus": _Format("audio/ogg", "ogg", "libopus", 48000),
    "aac": _Format("audio/aac", "adts", "aac", 64000),
    "flac": _Format("audio/flac", "flac", "flac"),
    "wav": _Format("audio/wav", "wav", "pcm_s16le"),
    "pcm": _Format("audio/pcm", "s16le", "pcm_s16le"),
}


class _Sink(io.RawIOBase):
    def __init__(self) -> None:
        self._written = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._written += data
        return len(data)

    def take(self) -> bytes:
        taken, self._written = bytes(self._written), bytearray()
        return taken


def encoded(
    pieces: Iterable[Samples], rate: int, audio_format: AudioFormat, speed: float = 1
) -> Generator[bytes]:
    """Some bytes for each piece, and then the rest. `speed` keeps the pitch."""
    with LATE_IMPORT:
        import av

    sink, own, graph, done = _Sink(), FORMATS[audio_format], _at_speed(rate, speed), 0
    options = {"flush_packets": "1", "fflags": "+bitexact"}
    if own.container == "ogg":
        options["page_duration"] = "100000"
    with av.open(sink, "w", own.container, container_options=options) as container:
        stream = container.add_stream(own.codec, _RATE, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.cctx.bit_rate = own.bit_rate
        stream.cctx.thread_count = 1  # Also of its resampler's graph.
        for piece in chain(pieces, [None]):
            frame = (
                None if piece is None else av.AudioFrame.from_ndarray(piece[None], "flt", "mono")
            )
            if frame:
                frame.sample_rate, frame.pts, done = rate, done, done + frame.samples
            graph.push(frame)
            try:
                while True:
                    ready = graph.pull()
                    assert isinstance(ready, av.AudioFrame)
                    container.mux(stream.encode(ready))
            except av.BlockingIOError:
                yield sink.take()
            except av.EOFError:
                container.mux(stream.encode(None))
    yield sink.take()


def _at_speed(rate: int, speed: float) -> "Graph":
    from av.filter import Graph

    graph = Graph()
    graph.threads = 1  # More would idle, and stay until the garbage collector frees the graph.
    source = graph.add_abuffer(
        sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate)
    )
    tempos = [] if speed == 1 else [speed] if speed >= _SLOWEST_TEMPO else [math.sqrt(speed)] * 2
    filters = (graph.add("atempo", f"{tempo:.6f}") for tempo in tempos)
    graph.link_nodes(source, *filters, graph.add("abuffersink")).configure()
    return graph
