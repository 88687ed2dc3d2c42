"""What has been heard of a recording, and that as subtitles."""

import html
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from engines.transcription.types import Segment, Word

SubtitleFormat = Literal["srt", "vtt"]


@dataclass
class Transcript:
    seconds: float
    language: str | None = None
    """Its code. None until words have been heard, unless it was given."""
    segments: list[Segment] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments).strip()

    @property
    def words(self) -> list[Word]:
        return [word for segment in self.segments for word in segment.words]

    def written(self, kind: Literal["text"] | SubtitleFormat) -> str:
        if kind == "text":
            return f"{self.text}\n"
        return "WEBVTT\n\n" * (kind == "vtt") + "".join(self._cues(kind))

    def _cues(self, kind: SubtitleFormat) -> Iterator[str]:
        for number, segment in enumerate(self.segments, 1):
            # An empty line would end the cue, and an arrow begin another.
            text = " ".join(segment.text.split())
            if kind == "vtt":
                times = f"{_clock(segment.start, '.')} --> {_clock(segment.end, '.')}"
                yield f"{times}\n{html.escape(text, quote=False)}\n\n"
            else:
                times = f"{_clock(segment.start, ',')} --> {_clock(segment.end, ',')}"
                yield f"{number}\n{times}\n{text.replace('-->', '- ->')}\n\n"


def _clock(time: float, point: str) -> str:
    seconds, milliseconds = divmod(round(1000 * time), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{milliseconds:03}"
