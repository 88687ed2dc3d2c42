"""Piper's voices: each is a graph, with its settings in a file beside it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from engines.errors import NoSuchSourceError
from engines.files.model_files import ModelFiles
from engines.models.config import ModelConfig
from engines.names import did_you_mean

SETTINGS_SUFFIX = ".json"
_USUAL_VOICE = "en_US-ljspeech-medium"  # Its recordings are in the public domain.


def voices_in(names: Collection[str]) -> dict[str, str]:
    """Each one's graph, by its name. The usual one comes first."""
    graphs = sorted(n for n in names if n.endswith(".onnx") and n + SETTINGS_SUFFIX in names)
    voices = {PurePosixPath(graph).stem: graph for graph in graphs}
    return dict(sorted(voices.items(), key=lambda voice: voice[0] != _USUAL_VOICE))


def voice_files(sizes: Mapping[str, int], voice: str | None) -> dict[str, int]:
    """Of that voice, or of all. Empty if these are some other model's files."""
    voices = {} if "config.json" in sizes else voices_in(sizes)
    graphs = [g for name, g in voices.items() if not voice or name.lower() == voice.lower()]
    if voices and not graphs:
        hint = did_you_mean(str(voice), voices) or f" Name one such as {next(iter(voices))}."
        raise NoSuchSourceError(f"it has no voice {voice}.{hint}")
    return {name: sizes[name] for graph in graphs for name in (graph, graph + SETTINGS_SUFFIX)}


@dataclass(frozen=True)
class VoiceFiles(ModelFiles):
    @cached_property
    def voices(self) -> dict[str, str]:
        return voices_in(self.sizes)

    @cached_property
    def config(self) -> ModelConfig:
        return ModelConfig({"model_type": "piper"})

    def of_voice(self, name: str) -> list[str]:
        return [self.voices[name], self.voices[name] + SETTINGS_SUFFIX]
