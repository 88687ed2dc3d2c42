import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from engines.cache.pages import cache_layout
from engines.files.model_files import ModelFiles
from engines.files.progress import Progress, Report
from engines.gguf.files import GgufFiles
from engines.gguf.origin import GgufOrigin
from engines.loading.plan import Opener, Plan
from engines.models.description import Decoder
from engines.native.compiler.jit import check_can_run_code
from engines.native.compiler.store import KernelStore
from engines.native.convert import check_names, convert, layout_of
from engines.native.formats.dtypes import DTYPES
from engines.native.guard.choice import checked_target
from engines.native.program import Program
from engines.native.rounding.calibration import Calibration, calibration_program
from engines.native.rounding.texts import TEXTS, calibration_tokens
from engines.native.runner import NativeRunner
from engines.native.stored import STORED, note_on
from engines.native.targets.host import host_targets
from engines.native.tower import Tower
from engines.options import ModelSpec
from engines.system.cores import default_threads
from engines.weights.blocks import Q8, Scheme
from engines.weights.checkpoint import conversion_bar
from engines.weights.origins import Origin, SafetensorsOrigin
from engines.weights.store import converted, entry_of


def plans(files: ModelFiles, spec: ModelSpec) -> Sequence[Plan]:
    origin = GgufOrigin(files) if isinstance(files, GgufFiles) else SafetensorsOrigin(files)
    decoder = origin.describe()
    programs = {
        dtype: Program(decoder, formats, spec.kv_cache_dtype) for dtype, formats in DTYPES.items()
    }
    if origin.is_quantized:
        programs = {
            STORED: _as_stored(decoder, spec, origin.likely_schemes(decoder.naming))
        } | programs
    check_can_run_code()
    if not all(map(files.has_fetched, origin.shards)) and (names := origin.outline(decoder.naming)):
        check_names(names, programs["q8"])
    tables = programs["q8"].tables.items()
    table_bytes = sum(origin.table_bytes(name, math.prod(shape)) for name, shape in tables)
    tower = Tower.of(origin, spec)
    return [
        Plan(
            dtype,
            origin.shards,
            program.weight_bytes + tower.memory_bytes,
            cache_layout(program.page_bytes, program.state),
            decoder.context,
            partial(_prepare, origin, spec, dtype, tower),
            # A second rounding is made only on request.
            automatic=dtype == STORED or not origin.is_quantized,
            conversion=entry_of(spec.cache_dir, files, "native", dtype),
            unloaded_bytes=table_bytes,
            token_cost=program.token_cost(host_targets()[0]),
            read_share=program.read_share,
            note=_joined(note_on(origin, program) if dtype == STORED else None, tower.note),
            sees=bool(tower.program),
        )
        for dtype, program in programs.items()
    ]


def _joined(*notes: str | None) -> str | None:
    return "; ".join(filter(None, notes)) or None


def _as_stored(
    decoder: Decoder, spec: ModelSpec, scheme_of: Callable[[str], Scheme | None]
) -> Program:
    head = decoder.head.projection
    smoothed = head.smoothed_by and head.names[0]  # Its weights change, so they are rounded anew.

    def formats(name: str) -> Scheme:
        return (name != smoothed and scheme_of(f"{name}.weight")) or Q8

    return Program(decoder, formats, spec.kv_cache_dtype)


def _prepare(origin: Origin, spec: ModelSpec, dtype: str, tower: Tower, report: Report) -> Opener:
    files = origin.files
    if origin.describes_from_weights:
        origin.fetch(report)
    decoder = origin.describe()
    if dtype == STORED:
        program = _as_stored(decoder, spec, origin.open(decoder.naming).scheme_of)
    else:
        program = Program(decoder, DTYPES[dtype], spec.kv_cache_dtype)

    is_calibrated, store = dtype not in (STORED, "q8"), KernelStore(spec.cache_dir)
    kernels = program.kernels + (calibration_program(decoder).kernels if is_calibrated else [])
    target = cache(partial(checked_target, kernels, host_targets(), store))

    def write(folder: Path) -> None:
        origin.fetch(report)
        checking = compiler.submit(target)  # Much of a conversion uses one core.
        compiler.submit(lambda: program.compiled(checking.result(), store))
        with conversion_bar(files.fetch(origin.shards), dtype, report) as on_read:
            checkpoint = origin.open(decoder.naming, on_read)
            if not is_calibrated:
                return convert(checkpoint, program, folder)
            texts = calibration_tokens(files, spec, decoder)
            calibration = Calibration(checkpoint, decoder, folder, texts, checking.result())
            return convert(checkpoint, program, folder, calibration.rounders)

    layout = layout_of(program) + (TEXTS.read_text("utf-8") if is_calibrated else "")
    with ThreadPoolExecutor(1, "compile") as compiler:
        folder = converted(spec.cache_dir, files, "native", dtype, write, layout)
    threads, checked = spec.threads or default_threads(), target()
    open_vision = tower.prepare(report)
    size = program.weight_bytes + tower.memory_bytes

    def open_runner(context: int) -> NativeRunner:
        return NativeRunner(
            folder,
            program,
            checked,
            context,
            slots=spec.max_sequences,
            threads=threads,
            store=store,
            vision=open_vision(),
            on_read=lambda read: report(Progress("loading", None, read, size)),
        )

    return open_runner
