"""Picks a model's task, engine, dtype and draft model, without fetching any weights."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

from engines.embedding.recipe import Recipe, is_cross_encoder, is_embedding_model, read_recipe
from engines.errors import (
    EngineError,
    InsufficientMemoryError,
    LoadError,
    UnknownArchitectureError,
    UnsupportedModelError,
)
from engines.files.model_files import ModelFiles
from engines.files.voices import VoiceFiles
from engines.generation.draft_model import DRAFT_CONTEXT
from engines.gguf.files import GgufFiles
from engines.loading.candidates import AUDIO_TASKS, NATIVE, TORCH, audio_engine, candidates
from engines.loading.failures import explained
from engines.loading.gguf_recipe import gguf_recipe
from engines.loading.plan import Opener, Plan, Planner
from engines.loading.sizing import Sizing, megabytes, size_up
from engines.loading.sources import locate, with_drafter, with_projector
from engines.loading.text import find_tokenizer, load_tokenizer
from engines.memory import Footprint, Memory
from engines.models.config import ModelConfig
from engines.options import ModelSpec
from engines.types import Task
from tokenizers_ext.token_bytes import display
from tokenizers_ext.tokenizer import Tokenizer

_OFFLOADED_DTYPE = "q4"  # Three bits would spare few reads, for a far greater loss.


def tasks_of(files: ModelFiles, spec: ModelSpec) -> tuple[Task, ...]:
    """Its main one comes first. Fetches no weights."""
    if isinstance(files, VoiceFiles):
        return ("speech",)
    if not isinstance(files, GgufFiles) and files.config.model_type == "whisper":
        return ("transcription",)
    if is_cross_encoder(files, spec):
        return ("rerank",)
    if is_embedding_model(files, spec):
        return ("embedding",)
    if isinstance(files, GgufFiles) and files.only_ranks:
        return ("rerank",)
    # Nothing but its name tells Qwen3-Reranker from a Qwen3 that chats.
    reranks = spec.is_named_reranker and files.config.model_type == "qwen3"
    return ("rerank", "generation") if reranks else ("generation",)


@dataclass(frozen=True)
class Choice:
    spec: ModelSpec
    files: ModelFiles
    engine: str
    reason: str
    sizing: Sizing
    alternatives: Sequence[Sizing]
    """Every dtype that the engine offers."""
    recipe: Recipe | None
    """Of an embedding model or a cross-encoder."""
    draft: "Choice | None" = None
    """Its memory counts among this one's weights."""
    open_draft: Opener | None = None
    """Once it is prepared."""

    @cached_property
    def tasks(self) -> tuple[Task, ...]:
        return tasks_of(self.files, self.spec)

    @property
    def writes(self) -> bool:
        """Whether it is a decoder of text, with an engine that generates."""
        return not (self.recipe or self.is_for_audio)

    @property
    def is_for_audio(self) -> bool:
        return self.tasks[0] in AUDIO_TASKS

    @property
    def has_text(self) -> bool:
        """Voices have no tokenizer."""
        return not isinstance(self.files, VoiceFiles)

    @property
    def notes(self) -> list[str]:
        """What it costs that memory or the disk is short."""
        return [*filter(None, [self._dtype_note, self.sizing.plan.disk_note])]

    @property
    def _dtype_note(self) -> str | None:
        """If `auto` has passed over a more accurate one."""
        dtype, best = self.sizing.plan.dtype, self.alternatives[0].plan.dtype
        if self.spec.dtype != "auto":
            return None
        better = next(offer for offer in self.alternatives if offer.plan.automatic)
        if better.plan.dtype != dtype:
            return (
                f"{dtype} is less accurate than {better.plan.dtype}, which needs "
                f"{megabytes(better.footprint.total)} MB where {better.pool.room() // 10**6} MB "
                "are free"
            )
        if best != dtype and any(map(self.files.was_discarded, self.sizing.plan.files)):
            return f"it keeps to {dtype}, since {best} would need its discarded download"
        return None

    @property
    def outcome(self) -> tuple[str, str, int]:
        return self.engine, self.sizing.plan.dtype, self.sizing.context

    def has_newer_files(self) -> bool:
        """Whether its source, adapter or draft now leads to others. Needs no network."""
        spec, files = self.spec, self.files
        pairs = [(files, now := locate(spec.source, spec.revision, spec.adapter))]
        pairs += [(files.adapter, now.adapter)] if files.adapter and now.adapter else []
        if spec.draft and (drafts := self.draft.files if self.draft else files.drafter):
            pairs.append((drafts, locate(spec.draft.source, spec.draft.revision)))
        return any((old.folder, old.sizes) != (new.folder, new.sizes) for old, new in pairs)

    def shortfall(self, beside: Collection[Footprint] = ()) -> InsufficientMemoryError | None:
        return self.sizing.shortfall(beside, self.alternatives)


def choose(
    spec: ModelSpec, memory: Memory, refused: Mapping[str, str] = {}, *, is_pull: bool = False
) -> Choice:
    """`refused` gives the reasons of engines that have turned the model down already."""
    engines = candidates(spec)
    files = with_projector(locate(spec.source, spec.commit or spec.revision, spec.adapter), spec)
    files = replace(files, revision=spec.revision) if spec.commit else files
    if files.is_drafter:
        raise UnsupportedModelError(
            "it is a drafter, and only guesses for another model. Give it as that one's `draft`"
        )
    if (task := tasks_of(files, spec)[0]) in AUDIO_TASKS:
        return _for_audio(spec, files, task, memory, refused)
    with blamed_on(own) if (own := as_draft(spec)) else nullcontext():
        files = with_drafter(files, spec, is_pull=is_pull)
    if files.only_native:
        if NATIVE not in engines:
            remedy = ", or remove `draft`" if spec.draft and files.drafter else ""
            raise UnsupportedModelError(
                f"only the native engine reads {files.only_native}. It runs on the CPU, with the "
                f"dtypes {', '.join(NATIVE.dtypes)}. Leave engine, dtype and device at auto{remedy}"
            )
        engines = {NATIVE: f"it alone reads {files.only_native}"}
    recipe = gguf_recipe(files, spec) if isinstance(files, GgufFiles) else read_recipe(files, spec)
    if recipe:
        engines = {e: why for e, why in engines.items() if e.encoder_module} or engines
    else:
        _check_writes_text(files.config)
    if spec.trust_remote_code and "AutoModelForCausalLM" in files.config.own_code:
        engines = {e: "it has code of its own" for e in engines if e is TORCH} | {
            e: f"{why}; its own code is not run" for e, why in engines.items() if e is not TORCH
        }
    find_tokenizer(files, spec)
    draft = _choose_draft(spec, files, memory, is_embedding=bool(recipe))
    refusals, is_unknown = dict[str, str](), False

    def offers_of(planner: Planner, spec: ModelSpec) -> list[Sizing]:
        plans = [_within(plan, recipe) for plan in _at_hand(planner(files, spec), files)]
        return [size_up(plan, spec, memory, draft.sizing if draft else None) for plan in plans]

    for engine, reason in engines.items():
        try:
            if engine.name in refused:
                raise UnsupportedModelError(refused[engine.name])
            offers = offers_of(engine.planner(recipe), spec)
            sizing = _pick_dtype(offers, spec)
            if sizing.plan.drafter and not spec.draft and _is_short(sizing, offers, spec):
                plain = offers_of(engine.planner(recipe), replace(spec, drafting=False))
                if _gains_room(other := _pick_dtype(plain, spec), sizing, spec):
                    offers, sizing, reason = plain, other, f"{reason}; its drafter would not fit"
            sizing = sizing if sizing.fits else _offloaded(sizing, offers, spec)
        except UnsupportedModelError as error:
            refusals[engine.name] = str(error).rstrip(".")
            is_unknown |= engine is NATIVE and isinstance(error, UnknownArchitectureError)
        else:
            why = _listed(refusals) or reason
            return Choice(spec, files, engine.name, why, sizing, offers, recipe, draft)
    if files.only_native:
        raise UnsupportedModelError(refusals[NATIVE.name])
    if is_unknown and not any(name.endswith(".onnx") for name in files.sizes):
        raise UnsupportedModelError(_what_may_run(files.config, refusals.get(TORCH.name)))
    raise UnsupportedModelError(f"no engine can run it. {_listed(refusals)}")


def _for_audio(
    spec: ModelSpec, files: ModelFiles, task: Task, memory: Memory, refused: Mapping[str, str]
) -> Choice:
    engine = audio_engine(spec, task)
    if engine.name in refused:
        raise UnsupportedModelError(refused[engine.name])
    if files.adapter:
        raise UnsupportedModelError("it is an adapter. Name a merged model")
    if task == "transcription":
        find_tokenizer(files, spec)
    [plan] = engine.planner(None)(files, spec)
    sizing = size_up(plan, replace(spec, context=None), memory)  # It is no caller's to fill.
    return Choice(spec, files, engine.name, f"the one for {task}", sizing, [sizing], None)


def _what_may_run(config: ModelConfig, why_not_torch: str | None) -> str:
    if "model_type" not in config.stated:
        return "its config.json has no model_type. Name a model in transformers' layout"
    opening = f"only torch may run its architecture, {config.model_type:.60}"
    if why_not_torch:
        return f"{opening}, but {why_not_torch}"
    return f"{opening}. Set engine and dtype to auto"


def _offloaded(unfit: Sizing, offers: Sequence[Sizing], spec: ModelSpec) -> Sizing:
    automatic = (offer for offer in offers if offer.plan.automatic and spec.dtype == "auto")
    own = (offer for offer in automatic if offer.plan.dtype == _OFFLOADED_DTYPE)
    offloaded = next(own, unfit).offloaded(spec)
    return offloaded if offloaded and offloaded.footprint.total < unfit.footprint.total else unfit


def _is_short(sizing: Sizing, offers: Sequence[Sizing], spec: ModelSpec) -> bool:
    """Of memory, for what the model would otherwise get."""
    best = next(offer for offer in offers if offer.plan.automatic)
    has_fewer_bits = spec.dtype == "auto" and best.plan is not sizing.plan
    return has_fewer_bits or not sizing.fits or sizing.context < (spec.context or 0)


def _gains_room(without: Sizing, drafted: Sizing, spec: ModelSpec) -> bool:
    is_longer = bool(spec.context) and without.context > drafted.context
    return is_longer or not drafted.fits or without.plan.dtype != drafted.plan.dtype


def _at_hand(plans: Sequence[Plan], files: ModelFiles) -> Sequence[Plan]:
    """Once its download is discarded, `auto` keeps to the conversions that there are."""
    kept = [plan for plan in plans if plan.conversion and plan.conversion.exists()]
    if not (kept and any(map(files.was_discarded, kept[0].files))):
        return plans
    return [replace(plan, automatic=plan in kept) for plan in plans]


def _within(plan: Plan, recipe: Recipe | None) -> Plan:
    if not (recipe and recipe.context):
        return plan
    return replace(
        plan, trained_context=min(recipe.context, plan.trained_context or recipe.context)
    )


def _choose_draft(
    spec: ModelSpec, files: ModelFiles, memory: Memory, *, is_embedding: bool
) -> Choice | None:
    if not (own := as_draft(spec)):
        return None
    if is_embedding:
        raise UnsupportedModelError("it is an embedding model, and needs no draft. Remove `draft`")
    if files.drafter:
        return None
    tokenizer = load_tokenizer(files, spec)
    with blamed_on(own):
        choice = choose(own, memory)
        if not choice.writes:
            kind = "an embedding model" if choice.recipe else f"a model for {choice.tasks[0]}"
            raise UnsupportedModelError(f"it is {kind}. Name one that writes text")
        check_same_tokens(tokenizer, load_tokenizer(choice.files, own))
        return choice


def _check_writes_text(config: ModelConfig) -> None:
    if not config.writes_text:
        kind = next(iter(config.classes), config.model_type)
        raise UnsupportedModelError(
            f"it is a {kind}, and no decoder that writes text from left to right. "
            "Name a chat model, an embedding model, a reranker or a Whisper"
        )


def _pick_dtype(offers: Sequence[Sizing], spec: ModelSpec) -> Sizing:
    if (dtype := spec.dtype) == "auto":
        automatic = [offer for offer in offers if offer.plan.automatic]
        tried = (offer if spec.context else offer.within_memory() for offer in automatic)
        fitting = (offer for offer in tried if offer.fits)
        return next(fitting, min(automatic, key=lambda offer: offer.footprint.total))
    present = {offer.plan.dtype: offer for offer in offers}
    if dtype not in present:
        raise UnsupportedModelError(f"it has no {dtype} file. Use one of: {', '.join(present)}")
    return present[dtype]


def _listed(refusals: Mapping[str, str]) -> str:
    return ". ".join(f"Not {engine}: {why}" for engine, why in refusals.items())


def as_draft(spec: ModelSpec) -> ModelSpec | None:
    """The draft of `spec`, with no more cache than it uses."""
    if not (spec.draft and spec.drafting):
        return None
    name = f"{spec.draft.name} as a draft"
    return replace(
        spec.draft,
        name=name,
        context=DRAFT_CONTEXT,
        max_sequences=1,
        threads=spec.threads,
        images=False,
        drafting=False,
    )


@contextmanager
def blamed_on(draft: ModelSpec) -> Iterator[None]:
    """So that the large model's engine is not taken for the one that failed."""
    try:
        with explained(draft.name, "use"):
            yield
    except EngineError as error:
        raise LoadError(f"{error} Or remove `draft`") from error


def check_same_tokens(own: Tokenizer, draft: Tokenizer) -> None:
    """Relatives differ in their added tokens, which costs no more than a few guesses."""
    added = own.added.keys() | draft.added.keys()
    for id_, (ours, theirs) in enumerate(zip(own.token_bytes, draft.token_bytes, strict=False)):
        if ours != theirs and ours and theirs and id_ not in added:
            raise LoadError(
                f"its token {id_} is {display(theirs)!r}, where the model's is {display(ours)!r}. "
                "Name a smaller model with the same tokenizer"
            )
