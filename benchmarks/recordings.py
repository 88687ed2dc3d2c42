"""Real speech with transcripts, from Debian's packages, and the word error rate on it.

They are pocketsphinx-testdata, asterisk-core-sounds-en and asterisk-core-sounds-en-g722.
"""

import gzip
import io
import json
import re
import wave
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import av
import jiwer
import numpy as np
from huggingface_hub import hf_hub_download

from engines.audio.decoding import RATE, Samples

_SHORTEST, _LONGEST = 2, 29


class Clip(NamedTuple):
    samples: Samples
    text: str

    @property
    def seconds(self) -> float:
        return len(self.samples) / RATE

    def as_wav(self) -> bytes:
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((1, 2, RATE, 0, "NONE", ""))
            writer.writeframes((self.samples * 32768).astype("<i2").tobytes())
        return file.getvalue()


def clips_under(root: Path) -> list[Clip]:
    """All of 2 to 29 s. `root` is where the packages are installed or unpacked."""
    clips = (Clip(_samples(file), text) for file, text in _transcribed(root / "usr/share"))
    return [clip for clip in clips if _SHORTEST <= clip.seconds <= _LONGEST]


def joined(clips: Sequence[Clip]) -> Clip:
    """With no pause added between them."""
    return Clip(np.concatenate([own.samples for own in clips]), " ".join(own.text for own in clips))


def _transcribed(share: Path) -> Iterator[tuple[Path, str]]:
    novel = share / "pocketsphinx/test/data/librivox"
    for text, name in re.findall(r"<s>(.*)</s> \((.*)\)", (novel / "transcription").read_text()):
        yield novel / f"{name}.wav", text
    listed = (share / "doc/asterisk-core-sounds-en/core-sounds-en.txt.gz").read_bytes()
    # Brackets describe tones, and other sounds that are no words.
    for name, text in re.findall(
        r"(?m)^([\w/-]+): ([^\[(<\n]+)$", gzip.decompress(listed).decode()
    ):
        if (file := share / f"asterisk/sounds/en_US_f_Allison/{name}.g722").exists():
            yield file, text


def _samples(file: Path) -> Samples:
    with av.open(file, "r") as container:
        frames = [frame.to_ndarray()[0] for frame in container.decode(audio=0)]
    return np.asarray(np.concatenate(frames) / 32768, np.float32)


@cache
def _normalizer() -> Any:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    spellings = Path(hf_hub_download("openai/whisper-base", "normalizer.json")).read_bytes()
    return EnglishTextNormalizer(json.loads(spellings))


def error_rate(said: Sequence[str], heard: Sequence[str]) -> str:
    """After Whisper's own normalisation, which evens out numbers, spellings and punctuation."""
    found = jiwer.process_words([*map(_normalizer(), said)], [*map(_normalizer(), heard)])
    kinds = f"{found.substitutions} wrong, {found.deletions} lost, {found.insertions} added"
    return f"{found.wer:.2%} of {sum(map(len, found.references))} words ({kinds})"
