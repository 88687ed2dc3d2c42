"""The plan for a model that transcribes. Its encoder and its decoder each have a conversion."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from engines.audio.decoding import Recording
from engines.audio.spectrogram import features_of, spectrogram
from engines.errors import UnsupportedModelError
from engines.files.model_files import SAFETENSORS, ModelFiles
from engines.files.progress import Report
from engines.loading.plan import NO_CACHE, Opener, Plan
from engines.loading.rebuilding import rebuilding
from engines.loading.text import load_tokenizer
from engines.models.description import Naming
from engines.models.encoder import Recognizer
from engines.models.whisper import describe_whisper
from engines.native.calibration.sample import Blueprint, P
from engines.native.calibration.texts import SPEECH, SPEECH_TEXT
from engines.native.compiler.jit import check_can_run_code
from engines.native.ops.cross_attention import STATES
from engines.native.precision import CAREFUL, everywhere
from engines.native.preparation import Prepared, prepare
from engines.native.resources import Step
from engines.native.transcription.decoder import DecoderProgram, DecoderWorkspace
from engines.native.transcription.encoder import AudioProgram, AudioRunner, AudioWorkspace
from engines.native.transcription.runner import NativeRecognizer, executable_of
from engines.native.workspace import Workspace
from engines.options import ModelSpec
from engines.system.cores import default_threads
from engines.transcription.tokens import WhisperTokens
from engines.types import Span
from engines.weights.checkpoint import Checkpoint, OnRead, TensorNames, conversion_bar, uncounted
from engines.weights.conversion import Conversion
from engines.weights.file_arrays import SourceFile
from engines.weights.store import entry_of

_DTYPE = "q8"
_ENCODER_ENTRY = f"{_DTYPE}+audio"
# Each window reads keys and values of its own. Past eight, those outweigh the weights.
_MOST_SLOTS, _MOST_CACHE_BYTES = 8, 1200 * 10**6


def plans(files: ModelFiles, spec: ModelSpec) -> Sequence[Plan]:
    model = _Model(files, spec, describe_whisper(files.config))
    if not (shards := files.shards(SAFETENSORS)):
        raise UnsupportedModelError("it has no weights in safetensors")
    check_can_run_code()
    encoder = AudioProgram(model.described.encoder, everywhere(CAREFUL))  # It takes the most room.
    decoder = DecoderProgram(model.described.decoder, everywhere(CAREFUL))
    weights = encoder.weight_bytes + decoder.weight_bytes
    tables = sum(map(math.prod, decoder.tables.values())) * files.config.stored_bytes
    scratch = encoder.workspace_bytes(encoder.positions) + decoder.workspace_bytes()
    plan = Plan(
        _DTYPE,
        shards,
        weights,
        NO_CACHE,
        decoder.decoder.context,
        rebuilding(model.prepare),
        step_bytes=scratch + min(model.most_slots * decoder.slot_bytes, _MOST_CACHE_BYTES),
        conversion=entry_of(spec.cache_dir, files, "native", _DTYPE),
        conversion_bytes=weights + tables,
        reads_files=False,
    )
    return [plan]


@dataclass(frozen=True)
class _Model:
    files: ModelFiles
    spec: ModelSpec
    described: Recognizer

    @property
    def most_slots(self) -> int:
        return min(self.spec.max_sequences, _MOST_SLOTS)

    def prepare(self, report: Report) -> Opener:
        own, sound = self.described, cache(self._sample_sound)
        tokens = cache(lambda: WhisperTokens(load_tokenizer(self.files, self.spec), self.files))

        def encoder_steps(program: AudioProgram, _: Conversion) -> tuple[Workspace, list[Step]]:
            tokens()  # A tokenizer that is amiss fails before the long work.
            workspace = AudioWorkspace(program)
            return workspace, [workspace.step_for(sound(), default_threads())]

        def decoder_steps(
            program: DecoderProgram, conversion: Conversion
        ) -> tuple[Workspace, list[Step]]:
            runner = AudioRunner(encoder.program, executable_of(encoder))
            states = {STATES.name: runner.encode(sound(), default_threads()).copy()}
            text = SPEECH_TEXT.read_text("utf-8")
            ids = tokens().transcript(text)[: own.decoder.context]
            workspace = DecoderWorkspace(program, conversion, 1)
            batch = [Span(0, 0, ids, len(ids))]
            return workspace, [workspace.step(batch, default_threads(), states)]

        hearing = Blueprint(partial(AudioProgram, own.encoder), encoder_steps)
        encoder = self._prepared("encoder", _ENCODER_ENTRY, hearing, own.encoder.naming, report)
        writing = Blueprint(partial(DecoderProgram, own.decoder), decoder_steps)
        decoder = self._prepared("decoder", _DTYPE, writing, own.decoder.naming, report)

        def open_runner(_context: int) -> NativeRecognizer:
            encoder.announce()
            decoder.announce()
            slots = min(self.most_slots, max(1, _MOST_CACHE_BYTES // decoder.program.slot_bytes))
            return NativeRecognizer(encoder, decoder, slots, self.spec.threads or default_threads())

        return open_runner

    def _prepared(
        self, part: str, entry: str, blueprint: Blueprint[P], naming: Naming, report: Report
    ) -> Prepared[P]:
        files, shards = self.files, self.files.shards(SAFETENSORS)

        def checkpoint(on_read: OnRead = uncounted) -> TensorNames:
            return Checkpoint(map(SourceFile, files.present(shards)), naming, on_read)

        @contextmanager
        def source(_conversion: Conversion) -> Iterator[TensorNames]:
            with conversion_bar(
                files.fetch(shards, report), f"{_DTYPE}: {part}", report
            ) as on_read:
                yield checkpoint(on_read)

        named = replace(self.spec, name=f"{self.spec.name}'s {part}")
        return prepare(named, files, entry, blueprint, source, checkpoint)

    def _sample_sound(self) -> NDArray[np.float32]:
        with SPEECH.open("rb") as file:
            pieces = spectrogram(Recording(file).samples(), self.described.encoder.subsampling.mels)
            return features_of(np.concatenate([*pieces]))
