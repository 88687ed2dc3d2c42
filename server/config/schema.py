"""Every key of config.yaml, with its default."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ByteSize,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from constraints.tools.formats import FormatName
from engines.options import CPU_PROVIDER, Arithmetic, CacheDtype, Dtype, EngineName, TruncationMode
from engines.sampling_params import MOST_BREAKERS, MOST_SAMPLERS, SamplerName
from engines.types import STEP_TOKENS
from server.config.values import (
    AnyCase,
    Auto,
    BoolOrAuto,
    Breaker,
    Bytes,
    Device,
    FileOrMap,
    HostName,
    Keys,
    Listed,
    NonEmpty,
    Number,
    Origin,
    Penalty,
    Positive,
    Seconds,
    SecondsOrNever,
    Share,
    Size,
    Strength,
)

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True
    )

    def stated(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.model_fields_set}

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


class ModelOptions(Section):
    """Set at the top level for all models, or in one model's entry."""

    engine: Annotated[EngineName, AnyCase] = "auto"
    dtype: Annotated[Dtype, AnyCase] = "auto"
    kv_cache_dtype: Annotated[CacheDtype, AnyCase] = "auto"
    arithmetic: Annotated[Arithmetic, AnyCase] = "auto"
    repacked_copy: bool = True
    device: Device = "auto"
    providers: Annotated[tuple[NonEmpty, ...], Field(min_length=1), Listed] = (CPU_PROVIDER,)
    max_image_tokens: Annotated[Annotated[int, Field(ge=64, le=16384)] | None, Auto] = None
    threads: Annotated[Annotated[int, Field(ge=1, le=1024)] | None, Auto] = None
    context: Annotated[Annotated[int, Field(ge=2)] | None, Auto] = None
    max_sequences: Annotated[int, Field(ge=1, le=STEP_TOKENS), Number] = 16
    drafting: bool = True
    images: bool = True
    truncation: Annotated[TruncationMode, AnyCase] = "disabled"
    preload: BoolOrAuto = None
    idle_time: SecondsOrNever = None
    chat_template: NonEmpty | None = None
    tool_format: Annotated[Literal["auto", FormatName], AnyCase] = "auto"
    schema_in_prompt: BoolOrAuto = None
    max_schema_size: Bytes = ByteSize(2**20)
    max_compile_time: Seconds = 5
    max_queue_length: Annotated[int, Field(ge=0), Number] = 256
    max_queue_time: SecondsOrNever = 600


class SamplingDefaults(Section):
    temperature: Annotated[float, Field(ge=0, le=2), Number] | None = None
    top_k: Annotated[int, Field(ge=-1), Number] | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100), Number] | None = None
    typical_p: Share | None = None
    top_n_sigma: Annotated[float, Field(le=100), Number] | None = None
    min_keep: Annotated[int, Field(ge=0), Number] | None = None
    xtc_probability: Share | None = None
    xtc_threshold: Share | None = None
    dynatemp_range: Strength | None = None
    dynatemp_exponent: Strength | None = None
    dry_multiplier: Strength | None = None
    dry_base: Annotated[float, Field(ge=1, le=100), Number] | None = None
    dry_allowed_length: Annotated[int, Field(ge=0, lt=2**31), Number] | None = None
    dry_penalty_last_n: Annotated[int, Field(ge=-1, lt=2**31), Number] | None = None
    dry_sequence_breakers: Annotated[tuple[Breaker, ...], Field(max_length=MOST_BREAKERS)] = ()
    mirostat: Annotated[int, Field(ge=0, le=2), Number] | None = None
    mirostat_tau: Strength | None = None
    mirostat_eta: Strength | None = None
    samplers: Annotated[tuple[SamplerName, ...], Field(max_length=MOST_SAMPLERS)] | None = None
    reasoning_budget: Annotated[int, Field(ge=-1), Number] | None = None


class TokenizerEntry(Section):
    file: NonEmpty | None = None
    pattern: NonEmpty | None = None
    special_tokens: dict[NonEmpty, Annotated[int, Field(ge=0, lt=2**24), Number]] = {}
    bos_token: NonEmpty | None = None
    eos_token: NonEmpty | None = None
    add_bos_token: bool | None = None
    add_eos_token: bool | None = None
    legacy: bool | None = None


class EmbeddingEntry(Section):
    pooling: Annotated[Literal["mean", "cls", "last", "max"], AnyCase] | None = None
    normalize: bool | None = None
    dimensions: Annotated[tuple[Annotated[int, Field(ge=1), Number], ...], Listed] = ()


class ModelEntry(ModelOptions):
    source: NonEmpty | None = None
    revision: NonEmpty | None = None
    adapter: NonEmpty | None = None
    mmproj: NonEmpty | None = None
    draft: NonEmpty | None = None
    system: str | None = None
    aliases: Annotated[tuple[NonEmpty, ...], Listed] = ()
    sampling: SamplingDefaults = SamplingDefaults()
    embedding: EmbeddingEntry = EmbeddingEntry()
    tokenizer: Annotated[TokenizerEntry, FileOrMap] = TokenizerEntry()
    trust_remote_code: bool = False
    allow_pickle: bool = False


class Settings(ModelOptions):
    version: Annotated[int, Field(ge=1, le=1), Number] = 1
    host: NonEmpty = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535), Number] = 8000
    allowed_hosts: Annotated[list[HostName], Listed] = []
    allowed_origins: Annotated[list[Origin], Listed] = []
    api_keys: Keys = []
    admin_keys: Keys = []
    allow_pull_and_delete: bool = False
    log_format: Annotated[Literal["text", "json"], AnyCase] = "text"
    shutdown_time: Seconds = 30
    keep_alive_time: Seconds = 15
    max_stall_time: Seconds = 60
    max_body_size: Bytes = ByteSize(16 * 2**20)
    max_json_depth: Annotated[Positive, Field(le=190)] = 128  # The parser gives up near 200.
    max_json_values: Positive = 400_000
    max_messages: Positive = 10_000
    max_inputs: Positive = 2048
    max_tools: Positive = 512
    max_images: Positive = 64
    max_image_pixels: Annotated[Positive, Field(le=178_000_000)] = 52_000_000  # Pillow's own bound.
    max_documents: Positive = 64
    max_document_size: Bytes = ByteSize(32 * 2**20)
    max_document_time: Seconds = 5
    max_file_size: Bytes = ByteSize(512 * 2**20)
    max_audio_size: Bytes = ByteSize(2**30)
    max_audio_time: Seconds = 4 * 3600
    max_choices: Positive = 16
    max_stops: Positive = 32
    max_top_logprobs: Positive = 20
    max_echoed_logprobs: Positive = 1_000_000
    max_memory: Size = None
    kv_cache_memory: Size = None
    cache_dir: Path | None = None
    data_dir: Path | None = None
    max_data_size: Bytes = ByteSize(4 * 2**30)
    keep_data_time: SecondsOrNever = 30 * 86400
    prefix_cache_dir: Path | None = None
    prefix_cache_size: Bytes | None = None
    models: dict[NonEmpty, ModelEntry] = {}

    @field_validator("models", mode="before")
    @classmethod
    def _expand_short_entries(cls, models: Any) -> Any:
        if not isinstance(models, dict):
            raise ValueError("it must be a map, with a line such as `name: owner/model` for each")
        if misplaced := sorted(models.keys() & ModelEntry.model_fields.keys()):
            raise ValueError(f"{misplaced[0]} is an option, so indent it under its model's name")
        if misplaced := sorted(models.keys() & {"api_keys", "admin_keys", "api_key", "admin_key"}):
            raise ValueError(f"{misplaced[0]} belongs at the top level, so remove its indentation")
        return {
            name: {"source": entry} if entry is None or isinstance(entry, str) else entry
            for name, entry in models.items()
        }

    @field_validator("models")
    @classmethod
    def _each_name_means_one_model(cls, models: dict[str, ModelEntry]) -> dict[str, ModelEntry]:
        names = Counter([*models, *(alias for entry in models.values() for alias in entry.aliases)])
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"{repeated[0]} is given twice as a name or alias, so remove one")
        return models
