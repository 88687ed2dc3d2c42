"""Piper's voices. Its own package turns text into phonemes, and runs them on our session."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from cachetools import LRUCache

from engines.audio.decoding import Samples
from engines.errors import FetchError, LoadError, UnsupportedModelError
from engines.files.model_files import ModelFiles
from engines.files.progress import Report
from engines.files.voices import VoiceFiles
from engines.loading.disk import disk_shortage
from engines.loading.plan import NO_CACHE, Opener, Plan
from engines.onnx.session import open_session, session_options
from engines.options import ModelSpec
from engines.types import Voice
from tokenizers_ext.imports import LATE_IMPORT

if TYPE_CHECKING:
    from piper import PiperConfig, PiperVoice

_INSTALL = (
    "Install Tokenmill's extra `speech` (EXTRAS=speech for the image), "
    "or run `pip install piper-tts`. It is under the GPL"
)
_KEPT_VOICES = 2
# Time and memory grow with the square of a sentence's length.
_MOST_PHONEMES, _WORKING_BYTES = 320, 400 * 10**6
_PAUSE_SECONDS = 0.2
_PEAK = 0.9
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f]|(?<=\[)(?=\[)")  # [[ begins raw phonemes.
_BUNDLED_PHONEMES = ("espeak", "text", "hebrew")


def plans(files: ModelFiles, spec: ModelSpec) -> Sequence[Plan]:
    assert isinstance(files, VoiceFiles)
    if not find_spec("piper"):
        raise UnsupportedModelError(f"its voices need the package piper-tts. {_INSTALL}")
    largest = sorted(files.sizes[graph] for graph in files.voices.values())[-_KEPT_VOICES:]
    usual = files.of_voice(next(iter(files.voices)))
    prepare = partial(_prepare, files, spec, usual)
    return [Plan("fp32", usual, sum(largest), NO_CACHE, None, prepare, step_bytes=_WORKING_BYTES)]


def _prepare(files: VoiceFiles, spec: ModelSpec, usual: Sequence[str], report: Report) -> Opener:
    files.fetch(usual, report)
    return lambda _context: PiperVoices(files, spec)


class PiperVoices:
    """Any but the first is downloaded when it is first asked for."""

    def __init__(self, files: VoiceFiles, spec: ModelSpec) -> None:
        self._files, self._spec, self.names = files, spec, [*files.voices]
        self._opened = LRUCache[str, "PiperVoice"](_KEPT_VOICES)
        try:
            self._open(self.names[0])
        except (LoadError, UnsupportedModelError):
            if not self.names[1:]:  # Otherwise only its own requests fail.
                raise

    def is_here(self, name: str) -> bool:
        return all(map(self._files.has_fetched, self._files.of_voice(name)))

    def fetch(self, name: str) -> None:
        if shortage := disk_shortage(self._files, self._files.of_voice(name), None, 0):
            raise FetchError(shortage)
        self._files.fetch(self._files.of_voice(name))

    def voice(self, name: str) -> Voice:
        config = self._open(name).config
        return Voice(config.sample_rate, config.speaker_id_map, partial(self._sentences, name))

    def _open(self, name: str) -> "PiperVoice":
        with LATE_IMPORT:
            from piper import PiperVoice

        if name not in self._opened:
            graph, settings = self._files.of_voice(name)
            config, options = _config_in(self._files, settings), session_options(self._spec.threads)
            options.enable_cpu_mem_arena = False  # It would keep what the longest sentence took.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            session = open_session(self._files.folder / graph, options, self._spec.providers)
            self._opened[name] = PiperVoice(session, config)
        return self._opened[name]

    def _sentences(self, name: str, text: str, speaker: int | None) -> Iterator[Samples]:
        """It holds no session between two of them, so no more are open than were counted."""
        known = self._open(name).config.phoneme_id_map
        for paragraph in _CONTROLS.sub(" ", text).split("\n\n"):
            for sentence in self._open(name).phonemize(paragraph):
                for phonemes in _in_breaths([own for own in sentence if own in known]):
                    yield _spoken(self._open(name), phonemes, speaker)


def _config_in(files: VoiceFiles, name: str) -> "PiperConfig":
    from piper import PiperConfig

    stated = files.read_json(name)
    # Some have it as Python prints it.
    kind = str(stated.get("phoneme_type", "espeak")).removeprefix("PhonemeType.").lower()
    if kind not in _BUNDLED_PHONEMES:
        raise UnsupportedModelError.feature(f"the phonemes {kind:.40}")
    try:
        return PiperConfig.from_dict(stated | {"phoneme_type": kind})
    except (LookupError, ValueError, TypeError) as error:
        raise LoadError(
            f"{name} has no settings of a Piper voice ({error!r}). Get it again"
        ) from error


def _spoken(voice: "PiperVoice", phonemes: list[str], speaker: int | None) -> Samples:
    from piper import SynthesisConfig

    ids = voice.phonemes_to_ids(phonemes)
    audio = np.asarray(voice.phoneme_ids_to_audio(ids, SynthesisConfig(speaker))).ravel()
    level = audio * np.float32(_PEAK / max(abs(audio).max(), 0.05))
    return np.pad(level, (0, round(_PAUSE_SECONDS * voice.config.sample_rate)))


def _in_breaths(phonemes: list[str]) -> Iterator[list[str]]:
    """A long sentence is cut after a clause, or else between words."""
    while phonemes:
        end, marks = len(phonemes), "".join(own[0] for own in phonemes[:_MOST_PHONEMES])
        if end > _MOST_PHONEMES:
            clause = max(marks.rfind(mark, _MOST_PHONEMES // 4) for mark in ",;:")
            end = clause + 1 or marks.rfind(" ") + 1 or _MOST_PHONEMES
        yield phonemes[:end]
        phonemes = phonemes[end:]
