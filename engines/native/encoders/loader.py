"""Plans for an embedding model or a cross-encoder."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from engines.embedding.recipe import Recipe
from engines.errors import UnsupportedModelError
from engines.files.model_files import SAFETENSORS, ModelFiles
from engines.files.progress import Report
from engines.gguf.files import GgufFiles
from engines.loading.plan import NO_CACHE, Opener, Plan
from engines.loading.rebuilding import rebuilding
from engines.loading.text import load_tokenizer
from engines.models.encoder import TextEncoder
from engines.models.encoders import describe_encoder
from engines.native.calibration.sample import Blueprint, NoiseLimits
from engines.native.calibration.texts import encoder_texts
from engines.native.compiler.jit import check_can_run_code
from engines.native.encoders.classifier import convert_classifier
from engines.native.encoders.stages import EncoderWorkspace
from engines.native.encoders.text import (
    BATCH_TEXTS,
    BATCH_TOKENS,
    KEPT_TOKENS,
    TextProgram,
    TextRunner,
    TextSteps,
)
from engines.native.executable import Executable
from engines.native.guard.choice import checked_target
from engines.native.precision import CAREFUL, everywhere
from engines.native.preparation import precisions_for, prepare
from engines.native.resources import Step
from engines.native.targets.host import host_targets
from engines.native.workspace import Workspace
from engines.options import ModelSpec
from engines.system.cores import default_threads
from engines.types import Encoder, EncoderText
from engines.weights.checkpoint import Checkpoint, TensorNames, conversion_bar
from engines.weights.conversion import Conversion
from engines.weights.store import entry_of

_DTYPE = "q8"
_ENTRY = f"{_DTYPE}+encoder"  # The same files may serve as a model that writes.
# Vectors are stored, and so must lose less. Keys and values are not, and 8 bits save little there.
_NOISE_LIMITS = NoiseLimits(stage=150e-6, with_8_bit_cache=50e-6)


def plans(files: ModelFiles, spec: ModelSpec, recipe: Recipe) -> Sequence[Plan]:
    if isinstance(files, GgufFiles) or files.adapter:
        kind = "with an adapter" if files.adapter else "in GGUF"
        raise UnsupportedModelError(f"it is an encoder {kind}. Name its plain safetensors")
    encoder = describe_encoder(files.config, scores=recipe.scores)
    if not (shards := files.shards(SAFETENSORS)):
        raise UnsupportedModelError("it has no weights in safetensors")
    program, threads = TextProgram(encoder, everywhere(CAREFUL)), spec.threads or default_threads()
    check_can_run_code()
    working = program.working_bytes(
        min(filter(None, [encoder.context, recipe.context, spec.context])), threads
    )
    plan = Plan(
        _DTYPE,
        shards,
        program.weight_bytes + working,
        NO_CACHE,
        encoder.context,
        rebuilding(partial(_prepare, files, spec, encoder)),
        conversion=entry_of(spec.cache_dir, files, "native", _ENTRY),
        unloaded_bytes=sum(map(math.prod, program.tables.values())) * files.config.stored_bytes,
    )
    return [plan]


def _prepare(files: ModelFiles, spec: ModelSpec, encoder: TextEncoder, report: Report) -> Opener:
    threads = spec.threads or default_threads()

    @contextmanager
    def source(conversion: Conversion) -> Iterator[TensorNames]:
        paths = files.fetch(files.shards(SAFETENSORS), report)
        with conversion_bar(paths, _DTYPE, report) as on_read:
            checkpoint = Checkpoint(paths, encoder.naming, on_read)
            if encoder.classifier:
                convert_classifier(encoder.classifier, encoder.width, checkpoint, conversion)
            yield checkpoint

    def reopen() -> TensorNames:
        return Checkpoint(files.present(files.shards(SAFETENSORS)), encoder.naming)

    def steps(program: TextProgram, conversion: Conversion) -> tuple[Workspace, list[Step]]:
        texts = encoder_texts(load_tokenizer(files, spec), encoder.words.rows, encoder.context)
        return text_steps([*map(EncoderText, texts)], program, conversion)

    blueprint = Blueprint(partial(TextProgram, encoder), steps, _NOISE_LIMITS)
    ready = prepare(spec, files, _ENTRY, blueprint, source, reopen, repr(encoder.classifier))
    short = TextProgram(encoder, precisions_for(spec, everywhere(CAREFUL)))
    target = checked_target(ready.program.kernels + short.kernels, host_targets(), ready.store)

    def open_encoder(_context: int) -> Encoder:
        ready.announce()
        executable = Executable(ready.conversion, ready.program, target, ready.store)
        runner = TextRunner(ready.conversion, executable, short, threads)
        return Encoder(
            runner.run, BATCH_TOKENS, BATCH_TEXTS, workers=threads, long_text=KEPT_TOKENS
        )

    return open_encoder


def text_steps(
    texts: Sequence[EncoderText], program: TextProgram, conversion: Conversion
) -> tuple[Workspace, list[Step]]:
    workspace = EncoderWorkspace(program, sum(len(text.ids) for text in texts), len(texts))
    return workspace, [TextSteps(conversion, program).begin(texts, workspace, default_threads())]
