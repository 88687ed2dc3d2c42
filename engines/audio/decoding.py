"""From a file as phones and browsers record it to one channel of samples, a piece at a time."""

import io
import math
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from typing import IO, TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from engines.errors import RequestError, invalid_value
from tokenizers_ext.imports import LATE_IMPORT

if TYPE_CHECKING:
    from av import AudioFrame, Packet
    from av.audio.stream import AudioStream
    from av.container import InputContainer

RATE = 16000
Samples = NDArray[np.float32]

# FFmpeg's names. None of these is a playlist, which would have it open other files.
_CONTAINERS = "wav,w64,mp3,aac,mov,matroska,ogg,flac,aiff,caf,amr,asf,avi,mpeg,mpegts,ac3,au"
_UNSURE_OF_LENGTH = ("mp3", "aac", "ac3", "amr", "mpeg", "mpegts")  # It guesses theirs.
_KINDS = "Send wav, mp3, m4a, mp4, webm, ogg or flac."
_PIECE_SAMPLES = 4 * RATE
_PACKETS_AT_ONCE = 2000
_LEAST_GAP, _MOST_GAP = 0.2, 3600  # In seconds. Past that, a clock was set.
_LONGEST_PACKET = 1
_TAG_BYTES = 4096
_UNKNOWN_SIZES = (range(64), range(0x7FFF0000, 0x80010000), range(0xFFFF0000, 2**32))
_LEAST_RATE = 1000
_LOUDEST = 2.0**15  # Some programs store 16-bit levels as floats.
# Players pass over a few bad packets.
_MOST_DAMAGED_SECONDS, _MOST_DAMAGED_SHARE = 0.25, 0.01


class Recording:
    """Raises a `RequestError` about the field `file`."""

    def __init__(self, file: IO[bytes], longest: float = math.inf) -> None:
        self._file, self._longest = file, longest
        self.seconds = 0.0
        self._surplus = _bytes_past_a_wavs_end(file)
        self.is_damaged = abs(self._surplus) > _TAG_BYTES
        """Whether a part of it is missing, as far as it has been read."""

    def measure(self) -> Generator[float]:
        """Counts its packets' time, a piece at a time, since it may state none or a wrong one."""
        with self._opened() as (container, stream):
            stated = _stated_seconds(container, stream)
            for number, (_, gap, seconds) in enumerate(_timed_packets(container, stream), 1):
                self.seconds += gap + seconds
                self._check_length(self.seconds)
                if not number % _PACKETS_AT_ONCE:
                    yield self.seconds
        self.is_damaged |= 0 < self.seconds < 0.98 * stated - 1

    def samples(self) -> Iterator[Samples]:
        """At `RATE`. In the end, `seconds` is exact."""
        count = 0
        for piece in _resampled(self._frames()):
            self._check_length((count := count + len(piece)) / RATE)
            yield piece
        if not count:
            raise invalid_value("file", f"it holds no sound that can be decoded. {_KINDS}")
        self.seconds = count / RATE

    def _frames(self) -> Iterator["AudioFrame | float"]:
        """A number is so many seconds of silence."""
        from av import FFmpegError

        done = lost = 0.0
        with self._opened() as (container, stream):
            for packet, gap, seconds in _timed_packets(container, stream):
                done += gap + seconds
                if gap:
                    yield gap
                try:
                    frames = stream.decode(packet)
                except FFmpegError:
                    if b"ID3" in bytes(packet):  # The tag of an MP3 that was joined on.
                        continue
                    self.is_damaged, lost = True, lost + (seconds or 0.02)
                    if lost > max(_MOST_DAMAGED_SECONDS, _MOST_DAMAGED_SHARE * self.seconds):
                        problem = f"it is damaged near {done:.0f} s. Record or export it again."
                        raise invalid_value("file", problem) from None
                    yield seconds
                    continue
                for frame in frames:
                    if frame.sample_rate < _LEAST_RATE:
                        problem = f"it has only {frame.sample_rate} samples a second."
                        raise invalid_value("file", f"{problem} Speech needs 8,000 or more.")
                    yield frame

    @contextmanager
    def _opened(self) -> Iterator[tuple["InputContainer", "AudioStream"]]:
        with LATE_IMPORT:
            import av

        self._file.seek(0)
        options = {"format_whitelist": _CONTAINERS}
        if self._surplus > _TAG_BYTES:
            options["ignore_length"] = "1"
        try:
            with av.open(
                _Nameless(self._file), "r", container_options=options, io_open=_open_nothing
            ) as container:
                if not (stream := container.streams.best("audio")):
                    raise invalid_value("file", f"it has no sound track. {_KINDS}")
                assert isinstance(stream, av.AudioStream)
                yield container, stream
            if self._file.closed:  # FFmpeg has taken that for its end.
                raise _unreadable()
        except (av.FFmpegError, ValueError, OSError) as error:
            raise _unreadable() from error

    def _check_length(self, seconds: float) -> None:
        if seconds > self._longest:
            remedy = "Split it, or raise max_audio_time in the server's config."
            raise invalid_value("file", f"it is past the limit of {self._longest:g} s. {remedy}")


class _Nameless(io.RawIOBase):
    """So that its bytes alone say what it is."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        try:
            return self._file.read(size)
        except ValueError:  # Closed, as its client has left. PyAV would print each traceback.
            return b""

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            return self._file.seek(offset, whence)
        except ValueError:
            if not self._file.closed:
                raise
            return -1  # FFmpeg's sign of failure.


def _open_nothing(*_: object) -> NoReturn:
    raise _unreadable()


def _unreadable() -> RequestError:
    return invalid_value(
        "file", f"it is empty, cut off, damaged, or no recording that we read. {_KINDS}"
    )


def _bytes_past_a_wavs_end(file: IO[bytes]) -> int:
    """Under 0 if it is cut off. A recorder that crashed leaves more than its header says."""
    size, _, header = file.seek(0, io.SEEK_END), file.seek(0), file.read(12)
    stated = int.from_bytes(header[4:8], "little")
    is_known = header[:4] + header[8:] == b"RIFFWAVE" and not any(
        stated in own for own in _UNKNOWN_SIZES
    )
    return size - 8 - stated if is_known else 0


def _stated_seconds(container: "InputContainer", stream: "AudioStream") -> float:
    """0 where the file does not say."""
    if container.format.name in _UNSURE_OF_LENGTH:
        return 0
    if len(container.streams) == 1:
        return (container.duration or 0) / 1e6
    # Only MP4 states each track's own.
    is_own = container.format.name.startswith("mov")
    return float((stream.duration or 0) * (stream.time_base or 0)) if is_own else 0


def _timed_packets(
    container: "InputContainer", stream: "AudioStream"
) -> Iterator[tuple["Packet[AudioStream]", float, float]]:
    """With the gap before each, and its length. A video's sound may begin late, or pause."""
    tick = float(stream.time_base or 0)
    due: float | None = None if container.start_time is None else container.start_time / 1e6
    is_sure = True
    for packet in container.demux(stream):
        start = None if packet.pts is None else packet.pts * tick
        seconds = max(0, (packet.duration or 0) * tick)
        late = 0 if start is None or due is None else max(0, start - due)
        if not is_sure and late <= _LONGEST_PACKET:  # That was the last one's length.
            yield packet, 0, late + seconds
        else:
            yield packet, late if _LEAST_GAP < late < _MOST_GAP else 0, seconds
        due, is_sure = None if start is None else start + seconds, seconds > 0


def _mono(channels: NDArray[Any]) -> Samples:
    """FFmpeg's own mix leaves out any channel that it takes for a subwoofer's."""
    finite = np.nan_to_num(channels.T.copy(), posinf=0, neginf=0).clip(-_LOUDEST, _LOUDEST)
    powers = np.square(finite).sum(axis=1)
    mixed: Samples = finite.mean(axis=0)
    # One channel may be wired backwards.
    is_cancelled = np.square(finite.sum(axis=0)).sum() < powers.max() / 10
    return finite[powers.argmax()] if is_cancelled else mixed


def _resampled(frames: Iterator["AudioFrame | float"]) -> Iterator[Samples]:
    """Files that were joined may change their rate or their channels on the way."""
    from av import AudioResampler, FFmpegError

    def kind(frame: "AudioFrame | float") -> object:
        if isinstance(frame, int | float):
            return None
        return frame.format.name, frame.layout.name, frame.sample_rate

    try:
        for _, run in groupby(frames, kind):
            # More threads would idle, and stay until the garbage collector frees its graph.
            resampler = AudioResampler("flt", None, RATE, _PIECE_SAMPLES, threads=1)
            for frame in chain(run, [None]):
                if isinstance(frame, int | float):
                    for left in range(round(frame * RATE), 0, -_PIECE_SAMPLES):
                        yield np.zeros(min(left, _PIECE_SAMPLES), np.float32)
                    continue
                if frame:
                    frame.pts = None
                for own in resampler.resample(frame):
                    yield _mono(own.to_ndarray().reshape(own.samples, -1))
    except FFmpegError as error:
        problem = "its channels or its rate cannot be converted. Export it in mono or stereo."
        raise invalid_value("file", problem) from error
