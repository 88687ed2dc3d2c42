"""Piper's voices. Its own package turns text into phonemes, and runs them on our session."""

import re
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec

import numpy as np
from cachetools import LRUCache

from engines.audio.decoding import Samples
from engines.errors import LoadError, UnsupportedModelError
from engines.files.model_files import ModelFiles
from engines.files.progress import Report
from engines.files.voices import VoiceFiles
from engines.loading.plan import NO_CACHE, Opener, Plan
from engines.onnx.session import open_session, session_options
from engines.options import ModelSpec
from engines.types import Voice
from tokenizers_ext.imports import LATE_IMPORT

_INSTALL = "Install Tokenmill's extra `speech`, or run `pip install piper-tts`. It is under the GPL"
_KEPT_VOICES = 2
# Time and memory grow with the square of a sentence's length.
_MOST_PHONEMES, _WORKING_BYTES = 320, 400 * 10**6
_PAUSE_SECONDS = 0.2
_PEAK = 0.9
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f]|(?<=\[)(?=\[)")  # [[ begins raw phonemes.
_WITHOUT_DOWNLOADS = ("espeak", "text")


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
        self._kept, self._opening = LRUCache[str, Voice](_KEPT_VOICES), threading.Lock()
        self.voice(self.names[0])

    def voice(self, name: str) -> Voice:
        self._files.fetch(self._files.of_voice(name))
        with self._opening:
            if name not in self._kept:
                self._kept[name] = _PiperVoice(self._files, name, self._spec)
            return self._kept[name]


class _PiperVoice:
    def __init__(self, files: VoiceFiles, name: str, spec: ModelSpec) -> None:
        with LATE_IMPORT:
            from piper import PiperConfig, PiperVoice

        graph, settings = files.of_voice(name)
        try:
            config = PiperConfig.from_dict(files.read_json(settings))
        except (LookupError, ValueError, TypeError) as error:
            raise LoadError(f"{settings} has no settings of a Piper voice ({error!r})") from error
        if (kind := config.phoneme_type.value) not in _WITHOUT_DOWNLOADS:
            raise UnsupportedModelError.feature(f"the phonemes {kind}")
        options = session_options(spec.threads)
        options.enable_cpu_mem_arena = False  # It would keep what the longest sentence took.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = open_session(files.folder / graph, options, spec.providers)
        self._voice, self.rate = PiperVoice(session, config), config.sample_rate
        self.speakers = dict(config.speaker_id_map)

    def sentences(self, text: str, speaker: int | None) -> Iterator[Samples]:
        from piper import SynthesisConfig

        voice, known = self._voice, self._voice.config.phoneme_id_map
        lines = _CONTROLS.sub(" ", text).split("\n\n")
        for sentence in (own for line in lines for own in voice.phonemize(line)):
            for phonemes in _in_breaths([own for own in sentence if own in known]):
                ids = voice.phonemes_to_ids(phonemes)
                audio = np.asarray(
                    voice.phoneme_ids_to_audio(ids, SynthesisConfig(speaker))
                ).ravel()
                level = audio * np.float32(_PEAK / max(abs(audio).max(), 0.05))
                yield np.pad(level, (0, round(_PAUSE_SECONDS * self.rate)))


def _in_breaths(phonemes: list[str]) -> Iterator[list[str]]:
    """A long sentence is cut after a clause, or else between words."""
    while phonemes:
        end, marks = len(phonemes), "".join(own[0] for own in phonemes[:_MOST_PHONEMES])
        if end > _MOST_PHONEMES:
            clause = max(marks.rfind(mark, _MOST_PHONEMES // 4) for mark in ",;:")
            end = clause + 1 or marks.rfind(" ") + 1 or _MOST_PHONEMES
        yield phonemes[:end]
        phonemes = phonemes[end:]
