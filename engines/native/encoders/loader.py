"""Plans for an embedding model or a cross-encoder."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from engines.embedding.recipe import Recipe
from engines.errors import UnsupportedModelError
from engines.files.model_files import SAFETENSORS, ModelFiles
from engines.files.progress import Report
from engines.gguf.files import GgufFiles
from engines.loading.plan import NO_CACHE, Opener, Plan
from engines.models.encoders import describe_encoder
from engines.native.compiler.jit import check_can_run_code
from engines.native.compiler.store import KernelStore
from engines.native.convert import convert, layout_of
from engines.native.encoders.classifier import convert_classifier
from engines.native.encoders.text import (
    BATCH_TEXTS,
    BATCH_TOKENS,
    KEPT_TOKENS,
    TextProgram,
    TextRunner,
)
from engines.native.executable import Executable
from engines.native.guard.choice import checked_target
from engines.native.targets.host import host_targets
from engines.options import ModelSpec
from engines.system.cores import default_threads
from engines.types import Encoder
from engines.weights.checkpoint import Checkpoint, conversion_bar
from engines.weights.store import converted, entry_of

_DTYPE = "q8"
_ENTRY = f"{_DTYPE}+encoder"  # The same files may serve as a model that writes.


def plans(files: ModelFiles, spec: ModelSpec, recipe: Recipe) -> Sequence[Plan]:
    if isinstance(files, GgufFiles) or files.adapter:
        kind = "with an adapter" if files.adapter else "in GGUF"
        raise UnsupportedModelError(f"it is an encoder {kind}. Name its plain safetensors")
    encoder = describe_encoder(files.config, scores=recipe.scores)
    if not (shards := files.shards(SAFETENSORS)):
        raise UnsupportedModelError("it has no weights in safetensors")
    program, threads = TextProgram(encoder, spec.kv_cache_dtype), spec.threads or default_threads()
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
        partial(_prepare, files, spec, program, threads),
        conversion=entry_of(spec.cache_dir, files, "native", _ENTRY),
        unloaded_bytes=sum(map(math.prod, program.tables.values())) * files.config.stored_bytes,
    )
    return [plan]


def _prepare(
    files: ModelFiles, spec: ModelSpec, program: TextProgram, threads: int, report: Report
) -> Opener:
    encoder, store = program.encoder, KernelStore(spec.cache_dir)

    def write(folder: Path) -> None:
        paths = files.fetch(files.shards(SAFETENSORS), report)
        with conversion_bar(paths, _DTYPE, report) as on_read:
            checkpoint = Checkpoint(paths, encoder.naming, on_read)
            if encoder.classifier:
                convert_classifier(encoder.classifier, encoder.width, checkpoint, folder)
            convert(checkpoint, program, folder)

    layout = layout_of(program) + repr(encoder.classifier)
    folder = converted(spec.cache_dir, files, "native", _ENTRY, write, layout)
    target = checked_target(program.kernels, host_targets(), store)

    def open_encoder(_context: int) -> Encoder:
        runner = TextRunner(folder, program, Executable(folder, program, target, store), threads)
        return Encoder(
            runner.run, BATCH_TOKENS, BATCH_TEXTS, workers=threads, long_text=KEPT_TOKENS
        )

    return open_encoder
