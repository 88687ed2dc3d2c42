"""Puts a model's files, tokenizer, runner and engine together."""

import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from pydantic import BaseModel, Field, ValidationError

from constraints.compiler import Compiler
from constraints.workers import WORKERS
from engines.audio.speaker import Speaker
from engines.embedding.embedder import Embedder
from engines.errors import LoadError, UnsupportedModelError
from engines.files.model_files import ModelFiles
from engines.files.progress import Progress, Report, unreported
from engines.generation.draft_model import DraftModel
from engines.generation.engine import Engine
from engines.generation.vocabulary import Vocabulary
from engines.gguf.files import GgufFiles
from engines.loading.candidates import NATIVE, idle_gpu_hint
from engines.loading.choice import Choice, blamed_on, choose
from engines.loading.disk import check_disk_space
from engines.loading.plan import Opener
from engines.loading.sizing import megabytes
from engines.loading.text import load_text
from engines.memory import Memory
from engines.models.config import end_ids_in
from engines.options import ModelSpec
from engines.prompts.text import LACKS_TEMPLATE, ModelText
from engines.sampling_params import Sampling
from engines.transcription.transcriber import Transcriber
from engines.types import Encoder, ModelRunner, RecognizerRunner, SeeingRunner, Voices

logger = logging.getLogger("tokenmill")


@dataclass(frozen=True)
class LoadedModel:
    text: ModelText
    vocabulary: Vocabulary
    compiler: Compiler
    default_sampling: Sampling
    engine: Engine

    @property
    def cache_bytes(self) -> int:
        return self.engine.cache_bytes

    def served_as(self, spec: ModelSpec) -> "LoadedModel":
        sampling = replace(self.default_sampling, **spec.sampling)
        return replace(self, text=self.text.served_as(spec), default_sampling=sampling)

    def close(self) -> None:
        self.engine.close()


Loaded = LoadedModel | Embedder | Transcriber | Speaker


def prepare_model(
    spec: ModelSpec,
    memory: Memory,
    report: Report = unreported,
    refused: Mapping[str, str] = {},
    *,
    is_pull: bool = False,
) -> tuple[Choice, Opener]:
    """Download and convert for the first engine that still takes the model once it sees it.

    A pull needs no room in memory, and also gets a drafter for a model that is already here.
    """
    while True:
        choice = choose(spec, memory, refused, is_pull=is_pull)
        if not is_pull and (shortfall := choice.shortfall()):
            raise shortfall
        _announce(choice)
        files, plan = choice.files, choice.sizing.plan
        is_converted = not plan.conversion or plan.conversion.exists()
        if choice.has_text and not (is_converted and all(map(files.has_outline, plan.files))):
            # These fail before the long work.
            text = load_text(files, spec, choice.sizing.context, plan.sees)
            if choice.tasks[0] == "generation" and not text.templates.can_chat:
                logger.warning("%s can only complete texts. It %s.", spec.name, LACKS_TEMPLATE)
            if isinstance(files, GgufFiles):
                _announce_file(files, spec)
            default_sampling(files)
        check_disk_space(files, plan)
        choice = _with_draft_prepared(choice, memory, report, is_pull=is_pull)
        files.fetch([layer.file for layer in choice.recipe.layers] if choice.recipe else [], report)
        try:
            opener = plan.prepare(report)
        except UnsupportedModelError as error:
            refused = {**refused, choice.engine: str(error)}
        else:
            if not plan.is_outdated():
                return choice, opener


def _with_draft_prepared(
    choice: Choice, memory: Memory, report: Report, *, is_pull: bool
) -> Choice:
    if not (draft := choice.draft):
        return choice

    def report_files(progress: Progress) -> None:
        if progress.stage != "loading":  # That one counts the large model's weights.
            report(progress)

    with blamed_on(draft.spec):
        draft, opener = prepare_model(draft.spec, memory, report_files, is_pull=is_pull)
    return replace(choice, draft=draft, open_draft=opener)


def _open_draft(choice: Choice, large: ModelRunner) -> DraftModel | None:
    if not (choice.draft and choice.open_draft):
        return None
    with blamed_on(choice.draft.spec):
        runner = choice.open_draft(choice.draft.sizing.context)
        assert isinstance(runner, ModelRunner)
        if not (runner.cache.reusable and large.cache.reusable):
            raise LoadError("its engine, or the model's, cannot take a wrong guess back")
    return DraftModel(runner)


def open_model(choice: Choice, open_runner: Opener) -> Loaded:
    files = choice.files
    if not choice.has_text:
        voices = open_runner(choice.sizing.context)
        assert isinstance(voices, Voices)
        return Speaker(voices)
    sampling = default_sampling(files)
    # Side by side: the tokenizer's time goes on Python imports, the runner's on native code.
    with ThreadPoolExecutor(1) as pool:
        sees = choice.sizing.plan.sees
        loading_text = pool.submit(load_text, files, choice.spec, choice.sizing.context, sees)
        runner = open_runner(choice.sizing.context)
    text = loading_text.result()
    if text.image_input and not (isinstance(runner, SeeingRunner) and runner.vision):
        text = load_text(files, choice.spec, choice.sizing.context)  # Its conversion failed.
    if isinstance(runner, Encoder):
        assert choice.recipe
        return Embedder(text, choice.recipe, runner, files)
    if isinstance(runner, RecognizerRunner):
        return Transcriber(text, runner, files)
    assert isinstance(runner, ModelRunner)
    vocabulary = Vocabulary(text.tokenizer, runner.vocab_size, _end_ids(files, text))
    run = partial(WORKERS.run, seconds=choice.spec.max_compile_time)
    compiler = Compiler(
        text.tokenizer, vocabulary.size, vocabulary.end_ids, run, choice.spec.max_schema_size
    )
    plan = choice.sizing.plan
    draft_cost = plan.token_cost if choice.spec.drafting and plan.takes_drafts else None
    engine = Engine(
        runner,
        vocabulary,
        choice.sizing.pool.cache,
        draft_cost=draft_cost,
        queue_seconds=choice.spec.max_queue_time,
        turn_ends=text.templates.turn_boundary_ids(),
        read_share=plan.read_share,
        step_tokens=plan.step_tokens,
        draft_model=_open_draft(choice, runner),
        prefix_folder=choice.spec.prefix_folder,
    )
    return LoadedModel(text, vocabulary, compiler, sampling, engine)


def _announce_file(files: GgufFiles, spec: ModelSpec) -> None:
    if files.repo:
        logger.info("%s: its file is %s", spec.name, next(iter(files.sizes)))
    if corrected := files.corrected:
        logger.info("%s: corrected, as for its family: %s", spec.name, ", ".join(corrected))


def _announce(choice: Choice) -> None:
    spec, sizing = choice.spec, choice.sizing
    logger.info(
        "%s: %s, %s, on %s, %sup to %d MB (%s)",
        spec.name,
        choice.engine,
        sizing.plan.dtype,
        sizing.plan.device_name,
        "" if choice.is_for_audio else f"{sizing.context} tokens of context, ",
        megabytes(sizing.footprint.total),
        choice.reason,
    )
    for note in choice.notes:
        logger.warning("%s: %s", spec.name, note)
    if not choice.is_for_audio:
        sizing.log_cuts(spec)
    stated = {
        "kv_cache_dtype": spec.kv_cache_dtype != "auto",
        "arithmetic": spec.arithmetic != "auto",
        "prefix_cache_dir": spec.prefix_folder,
    }
    for setting in filter(stated.get, stated):
        if choice.engine != NATIVE.name and choice.writes:
            logger.warning("%s: %s has no effect on %s", spec.name, setting, choice.engine)
    if (saved := spec.prefix_folder) and choice.engine == NATIVE.name and choice.writes:
        message = "%s: prefixes are saved in %s, up to %d MB"
        logger.info(message, spec.name, saved.path, megabytes(saved.size))
    if spec.system and not choice.writes:
        logger.warning("%s: system has no effect on a model that does not chat", spec.name)
    if spec.draft and not spec.drafting:
        logger.warning("%s: its draft is not loaded, since drafting is false", spec.name)
    if sizing.plan.note:
        logger.info("%s: %s", spec.name, sizing.plan.note)
    if (
        sizing.plan.device_name == "cpu"
        and not choice.is_for_audio
        and (hint := idle_gpu_hint(spec))
    ):
        logger.info("%s", hint)


def _end_ids(files: ModelFiles, text: ModelText) -> set[int]:
    # config.json often keeps a base model's id, which may be an ordinary token here.
    stated, older = end_ids_in(files.generation_config), files.config.end_ids
    stated |= older & text.tokenizer.special_ids if stated else older
    own = [] if text.tokenizer.eos_id is None else [text.tokenizer.eos_id]
    return stated.union(own, text.templates.end_of_turn_ids())


class _GenerationConfig(BaseModel):
    temperature: float | None = Field(None, ge=0)
    top_k: int | None = None
    top_p: float | None = Field(None, ge=0, le=1)
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = Field(None, gt=0)
    presence_penalty: float | None = None
    frequency_penalty: float | None = None


def default_sampling(files: ModelFiles) -> Sampling:
    config = files.generation_config
    if config.get("do_sample") is False:
        config = config | {"temperature": 0}
    try:
        return Sampling(**_GenerationConfig(**config).model_dump(exclude_none=True))
    except ValidationError as error:
        raise LoadError.in_file(files.SAMPLING_SOURCE, error) from error
