"""From a file as phones and browsers record it to one channel of samples, a piece at a time."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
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
_CONTAINERS = "wav,w64,mp3,aac,mov,matroska,ogg,flac,aiff,caf,amr,asf,mpeg"
_UNSURE_OF_LENGTH = ("mp3", "aac", "amr", "mpeg")  # It guesses theirs from the first packets.
_KINDS = "Send wav, mp3, m4a, mp4, webm, ogg or flac."
_PIECE_SAMPLES = 4 * RATE
_LEAST_RATE = 1000
_LOUDEST = 2.0**15  # Some programs store 16-bit levels as floats.
# Players pass over a few bad packets, such as a tag in the middle of an MP3.
_MOST_DAMAGED_SECONDS, _MOST_DAMAGED_SHARE = 0.25, 0.01


class Recording:
    """Raises a `RequestError` about the field `file`."""

    def __init__(self, file: IO[bytes], longest: float = math.inf) -> None:
        """It counts the packets' time, since a file may state none, or a wrong one."""
        self._file, self._longest = file, longest
        self.seconds = 0.0
        with self._opened() as (container, stream):
            stated = (container.duration or 0) / 1e6
            if stream.duration and stream.time_base:
                stated = float(stream.duration * stream.time_base)
            is_sure = container.format.name not in _UNSURE_OF_LENGTH
            for packet in container.demux(stream):
                self.seconds += _seconds_of(packet)
                self._check_length(self.seconds)
        self.is_damaged = is_sure and 0 < self.seconds < 0.98 * stated - 1
        """Whether a part of it is missing. Reading it may find more."""

    def samples(self) -> Iterator[Samples]:
        """At `RATE`. In the end, `seconds` is exact."""
        count = 0
        for frame in _resampled(self._frames()):
            self._check_length((count := count + frame.samples) / RATE)
            yield _mono(frame.to_ndarray().reshape(frame.samples, -1))
        if not count:
            raise invalid_value("file", f"it holds no sound that can be decoded. {_KINDS}")
        self.seconds = count / RATE

    def _frames(self) -> Iterator["AudioFrame"]:
        from av import FFmpegError

        done = lost = 0.0
        with self._opened() as (container, stream):
            for packet in container.demux(stream):
                try:
                    frames = stream.decode(packet)
                except FFmpegError:
                    self.is_damaged, lost = True, lost + (_seconds_of(packet) or 0.02)
                    if lost > max(_MOST_DAMAGED_SECONDS, _MOST_DAMAGED_SHARE * self.seconds):
                        problem = f"it is damaged near {done:.0f} s. Record or export it again."
                        raise invalid_value("file", problem) from None
                    continue
                for frame in frames:
                    if frame.sample_rate < _LEAST_RATE:
                        problem = f"it has only {frame.sample_rate} samples a second."
                        raise invalid_value("file", f"{problem} Speech needs 8,000 or more.")
                    done += frame.samples / frame.sample_rate
                    yield frame

    @contextmanager
    def _opened(self) -> Iterator[tuple["InputContainer", "AudioStream"]]:
        with LATE_IMPORT:
            import av

        self._file.seek(0)
        try:
            with av.open(
                _Nameless(self._file),
                "r",
                container_options={"format_whitelist": _CONTAINERS},
                metadata_errors="ignore",
                io_open=_open_nothing,
            ) as container:
                if not (stream := container.streams.best("audio")):
                    raise invalid_value("file", f"it has no sound track. {_KINDS}")
                assert isinstance(stream, av.AudioStream)
                yield container, stream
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
        return self._file.read(size)

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)


def _open_nothing(*_: object) -> NoReturn:
    raise _unreadable()


def _unreadable() -> RequestError:
    return invalid_value("file", f"it is empty, damaged, or no recording. {_KINDS}")


def _seconds_of(packet: "Packet[AudioStream]") -> float:
    return float(packet.duration * packet.time_base) if packet.duration and packet.time_base else 0


def _mono(channels: NDArray[Any]) -> Samples:
    """FFmpeg's own mix leaves out any channel that it takes for a subwoofer's."""
    finite = np.nan_to_num(channels.T.copy(), posinf=0, neginf=0).clip(-_LOUDEST, _LOUDEST)
    powers = np.square(finite).sum(axis=1)
    mixed: Samples = finite.mean(axis=0)
    # One channel may be wired backwards.
    is_cancelled = np.square(finite.sum(axis=0)).sum() < powers.max() / 10
    return finite[powers.argmax()] if is_cancelled else mixed


def _resampled(frames: Iterator["AudioFrame"]) -> Iterator["AudioFrame"]:
    """Files that were joined may change their rate or their channels on the way."""
    from av import AudioResampler, FFmpegError

    resampler: AudioResampler | None = None
    kind = None
    try:
        for frame in frames:
            own = frame.format.name, frame.layout.name, frame.sample_rate
            if not resampler or own != kind:
                yield from resampler.resample(None) if resampler else ()
                resampler, kind = AudioResampler("flt", None, RATE, _PIECE_SAMPLES), own
            frame.pts = None
            yield from resampler.resample(frame)
        yield from resampler.resample(None) if resampler else ()
    except FFmpegError as error:
        problem = "its channels or its rate cannot be converted. Export it in mono or stereo."
        raise invalid_value("file", problem) from error
