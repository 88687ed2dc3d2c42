import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from engines.cache.pages import cache_layout
from engines.errors import UnsupportedModelError
from engines.files.progress import Report
from engines.files.sources import SAFETENSORS, ModelFiles
from engines.loading.plan import Opener, Plan
from engines.models.families import describe
from engines.native.compiler.jit import check_can_run_code
from engines.native.convert import check_names, convert, layout_of
from engines.native.formats.dtypes import DTYPES
from engines.native.ops.embedding import embedding_shapes
from engines.native.program import Program
from engines.native.runner import NativeRunner
from engines.native.targets.host import host_targets
from engines.options import ModelSpec
from engines.weights.checkpoint import TensorNames, converting
from engines.weights.store import converted, entry_of


def plans(files: ModelFiles, spec: ModelSpec) -> Sequence[Plan]:
    decoder = describe(files.config)
    if not (shards := files.shards(SAFETENSORS)):
        raise UnsupportedModelError("it has no weights in safetensors")
    programs = {dtype: Program(decoder, formats) for dtype, formats in DTYPES.items()}
    if not (targets := host_targets()):
        raise UnsupportedModelError("this CPU has no AVX2")
    check_can_run_code()
    if not all(map(files.has_fetched, shards)) and (names := files.tensor_names(SAFETENSORS)):
        check_names(TensorNames(names, decoder.naming), programs["q8"])

    def prepare(dtype: str, report: Report) -> Opener:
        program = programs[dtype]

        def write(folder: Path) -> None:
            fetched = files.fetch(shards, report)
            with converting(fetched, decoder.naming, dtype, report) as checkpoint:
                convert(checkpoint, program, folder)

        folder = converted(spec.cache_dir, files, "native", dtype, write, layout_of(program))
        return partial(
            NativeRunner,
            folder,
            program,
            targets[0],
            slots=spec.max_sequences,
            threads=spec.threads,
        )

    embeddings = sum(map(math.prod, embedding_shapes(decoder).values())) * files.config.stored_bytes
    return [
        Plan(
            dtype,
            shards,
            program.weight_bytes,
            cache_layout(program.page_bytes, program.state),
            decoder.context,
            partial(prepare, dtype),
            conversion=entry_of(spec.cache_dir, files, "native", dtype),
            unloaded_bytes=embeddings,
            token_cost=min(1, targets[0].token_cost + program.sparse_share),
        )
        for dtype, program in programs.items()
    ]
