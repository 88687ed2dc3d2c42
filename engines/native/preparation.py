"""From a blueprint to a program that can be opened: converted, tried, and checked on this CPU."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Generic

from engines.files.model_files import ModelFiles
from engines.native.calibration.sample import Blueprint, P, Sample
from engines.native.calibration.texts import TEXTS
from engines.native.calibration.trial import Trial, save_verdicts, saved_verdicts
from engines.native.compiler.jit import address_of
from engines.native.compiler.store import KernelStore
from engines.native.convert import WEIGHTS, Converter, layout_of, read_stage
from engines.native.guard.choice import checked_target
from engines.native.ops.embedding import convert_tables
from engines.native.precision import CAREFUL, FAST, Precision, Precisions, everywhere
from engines.native.program import PlacedStage, Stages
from engines.native.targets.host import host_targets
from engines.native.targets.target import Target
from engines.options import ModelSpec
from engines.weights.checkpoint import TensorNames
from engines.weights.store import converted

logger = logging.getLogger("tokenmill.trial")

Source = Callable[[Path], AbstractContextManager[TensorNames]]
"""Fetches and opens a checkpoint. It may put files of its own in the conversion's folder."""


@dataclass(frozen=True)
class Prepared(Generic[P]):
    folder: Path
    program: P
    target: Target
    store: KernelStore
    announce: Callable[[], None]
    """Logs what the trial found, if anything."""


def precisions_for(spec: ModelSpec, tried: Precisions) -> Precisions:
    """What a trial found, unless the settings say otherwise."""

    def precision(number: int) -> Precision:
        own = {"auto": tried(number), "fast": FAST, "careful": CAREFUL}[spec.arithmetic]
        return own if spec.kv_cache_dtype == "auto" else own._replace(cache=spec.kv_cache_dtype)

    return precision


def expected_precisions(spec: ModelSpec, folder: Path) -> Precisions:
    """For a plan. Before a trial, all stages count as fast."""
    verdicts = dict(enumerate(saved_verdicts(folder, host_targets()[0])))
    return precisions_for(spec, lambda number: verdicts.get(number, FAST))


def prepare(
    spec: ModelSpec,
    files: ModelFiles,
    entry: str,
    blueprint: Blueprint[P],
    source: Source,
    layout: str = "",
) -> Prepared[P]:
    """`layout` is whatever else decides what the conversion holds."""
    fast, store = blueprint.program(everywhere(FAST)), KernelStore(spec.cache_dir)
    target = cache(lambda: checked_target(fast.kernels, host_targets(), store))

    fresh: list[Precision] = []

    def compile_stages() -> None:
        """In the order in which the sample needs them."""
        careful = blueprint.program(everywhere(CAREFUL))
        for both in zip(fast.stages, careful.stages, strict=True):
            for placed in both:
                address_of(placed.stage, target(), store)

    def write(folder: Path) -> None:
        with ThreadPoolExecutor(1, "compile") as compiler, source(folder) as checkpoint:
            checking = compiler.submit(target)  # What comes before the first stage uses one core.
            compiler.submit(compile_stages)
            convert_tables(fast.tables, checkpoint, folder)
            sample = Sample(blueprint, folder, checking.result(), store)
            fresh.extend(_convert(checkpoint, sample, folder))

    layout = layout_of(fast) + TEXTS.read_text("utf-8") + layout
    folder = converted(spec.cache_dir, files, "native", entry, write, layout)
    if len(verdicts := saved_verdicts(folder, target())) != len(fast.stages):
        verdicts = fresh or _try_again(Sample(blueprint, folder, target(), store), folder)
        save_verdicts(folder, target(), verdicts)
    program = blueprint.program(precisions_for(spec, verdicts.__getitem__))
    targets = host_targets()
    checked = checked_target(program.kernels, targets[targets.index(target()) :], store)
    return Prepared(folder, program, checked, store, partial(_announce, spec, program, verdicts))


def _convert(checkpoint: TensorNames, sample: Sample, folder: Path) -> list[Precision]:
    trial = Trial(sample)
    with closing(Converter(checkpoint, sample)) as converter, (folder / WEIGHTS).open("wb") as file:
        for number in range(len(sample.program.stages)):
            file.write(converter.convert(sample.placed(number, trial.choices()[0])).data)
            trial.judge()
    checkpoint.check_all_read()
    return trial.verdicts


def _try_again(sample: Sample, folder: Path) -> list[Precision]:
    """For a conversion that was made on another kind of CPU."""
    trial = Trial(sample)
    for placed in sample.program.stages:
        read_stage(folder, sample, placed)
        trial.judge()
    return trial.verdicts


def _announce(spec: ModelSpec, program: Stages, verdicts: Sequence[Precision]) -> None:
    tried = [*zip(program.stages, verdicts, strict=True)]
    findings = [
        (
            [placed for placed, own in tried if own.cache != FAST.cache],
            "keys and values",
            "they stay in fp16 there",
            spec.kv_cache_dtype == "q8"
            or (spec.kv_cache_dtype, spec.arithmetic) == ("auto", "fast"),
        ),
        (
            [placed for placed, own in tried if own.terms != FAST.terms],
            "inputs",
            "they get the careful arithmetic there, which is slower",
            spec.arithmetic == "fast",
        ),
    ]
    for stages, what, cure, is_overruled in (own for own in findings if own[0]):
        found = f"{spec.name}: in a trial, 8-bit {what} lost too much in {_places(stages)}"
        if is_overruled:
            logger.warning("%s. Leave arithmetic and kv_cache_dtype at auto to mend that", found)
        else:
            logger.info("%s, so %s", found, cure)


def _places(stages: Sequence[PlacedStage]) -> str:
    layers = sorted({placed.layer for placed in stages if placed.prefix})
    runs = ([n for _, n in run] for _, run in groupby(enumerate(layers), lambda at: at[1] - at[0]))
    listed = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    names = [f"layer{'s' * (len(layers) > 1)} {listed}"] * bool(layers)
    others = (type(placed.stage.operation).__name__ for placed in stages if not placed.prefix)
    return " and ".join([*names, *(f"the {name.lower()}" for name in dict.fromkeys(others))])
