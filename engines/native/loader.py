from collections.abc import Sequence
from functools import partial
from pathlib import Path

from engines.errors import UnsupportedModelError
from engines.files.progress import Report
from engines.files.sources import SAFETENSORS, ModelFiles
from engines.loading.plan import Opener, Plan
from engines.native.convert import convert
from engines.native.cpu import check_can_run_code, instruction_sets
from engines.native.kv_cache import cache_layout
from engines.native.layout import BITS, BLOCK, Layout
from engines.native.runner import NativeRunner
from engines.onnx.fused.architecture import read_architecture
from engines.options import ModelSpec
from engines.weights.checkpoint import converting
from engines.weights.store import converted

_EMBEDDING_BYTES = 2


def plans(files: ModelFiles, spec: ModelSpec) -> Sequence[Plan]:
    model = read_architecture(files.config)
    if not (shards := files.shards(SAFETENSORS)):
        raise UnsupportedModelError("it has no weights in safetensors")
    if model.head_dim % BLOCK or model.hidden_size % BLOCK:
        raise UnsupportedModelError(f"its head_dim or hidden_size is no multiple of {BLOCK}")
    if not (isas := instruction_sets()):
        raise UnsupportedModelError("this CPU has no AVX2")
    check_can_run_code()

    def prepare(dtype: str, report: Report) -> Opener:
        def write(folder: Path) -> None:
            with converting(files.fetch(shards, report), dtype, report) as checkpoint:
                convert(checkpoint, model, BITS[dtype], folder)

        folder = converted(spec.cache_dir, files, "native", dtype, write)
        return partial(
            NativeRunner,
            folder,
            model,
            BITS[dtype],
            isas[0],
            slots=spec.max_sequences,
            threads=spec.threads,
        )

    table_bytes = model.vocab_size * model.hidden_size * _EMBEDDING_BYTES
    return [
        Plan(
            dtype,
            shards,
            Layout(model, bits).size + table_bytes,
            cache_layout(model),
            model.context,
            partial(prepare, dtype),
            automatic=dtype == "q8",
            token_cost=0.1 if isas[0].has_dot else 0.25,
        )
        for dtype, bits in BITS.items()
    ]
