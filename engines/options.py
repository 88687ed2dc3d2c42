"""What an operator decides about a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, get_args

EngineName = Literal["auto", "native", "onnx", "onnx-export", "torch"]
Dtype = Literal[
    "auto",
    "stored",
    "q8",
    "q6",
    "q5",
    "q4",
    "q3",
    "fp32",
    "fp16",
    "bf16",
    "int8",
    "uint8",
    "bnb4",
    "q4f16",
]
DTYPES: tuple[Dtype, ...] = get_args(Dtype)
CacheDtype = Literal["auto", "q8", "fp16"]
Arithmetic = Literal["auto", "fast", "careful"]
TruncationMode = Literal["auto", "disabled"]
CPU_PROVIDER = "CPUExecutionProvider"
# A request takes these from the model that it names, whichever one the weights were loaded for.
_FOR_EACH_REQUEST = frozenset(
    {
        *("name", "base_name", "aliases", "preload", "idle_time", "max_queue_length", "truncation"),
        *("sampling", "system", "stops", "max_tokens", "context_cap"),
        *("tool_format", "schema_in_prompt"),
    }
)


@dataclass(frozen=True)
class PrefixFolder:
    path: Path
    size: int


@dataclass(frozen=True)
class ModelSpec:
    name: str
    source: str | Path
    """A Hugging Face id or an Ollama name; or a folder or a GGUF file."""
    cache_dir: Path
    revision: str | None = None
    commit: str | None = None
    """During an update, the one that its revision is about to name."""
    base_name: str | None = None
    """For a variant, the model that it was made from."""
    adapter: str | Path | None = None
    """A LoRA adapter, named as a source is."""
    mmproj: str | Path | None = None
    """A GGUF model's vision encoder: a file, or the name of one beside the model."""
    aliases: tuple[str, ...] = ()
    engine: EngineName = "auto"
    dtype: Dtype = "auto"
    kv_cache_dtype: CacheDtype = "auto"
    arithmetic: Arithmetic = "auto"
    repacked_copy: bool = True
    """Whether a GGUF file gets one on disk, if there is room."""
    device: str = "auto"
    providers: tuple[str, ...] = (CPU_PROVIDER,)
    context: int | None = None
    max_image_tokens: int | None = None
    """For one image. None leaves that to its family."""
    truncation: TruncationMode = "disabled"
    """For a request that does not say."""
    threads: int | None = None
    max_sequences: int = 16
    drafting: bool = True
    images: bool = True
    """Whether its vision encoder is loaded, if it has one."""
    draft: "ModelSpec | None" = None
    """A smaller model that guesses its tokens."""
    prefix_folder: PrefixFolder | None = None
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `Sampling` that replace the model's own defaults."""
    embedding: Mapping[str, Any] = field(default_factory=dict)
    """Fields of an embedding model's `Recipe` that replace its own."""
    tokenizer_file: str | Path | None = None
    """One of the model's files by name, or a file or folder elsewhere."""
    tokenizer_settings: Mapping[str, Any] = field(default_factory=dict)
    chat_template: str | None = None
    """Jinja, in place of the model's own templates."""
    system: str | None = None
    """The system message of a conversation that has none. None leaves that to a Modelfile."""
    stops: tuple[str, ...] | None = None
    """For free text, where a request has none. None leaves them to a Modelfile."""
    max_tokens: int | None = None
    """In a reply, where its request sets no limit."""
    context_cap: int | None = None
    """A shorter context than the one that its weights are loaded with."""
    tool_format: str = "auto"
    schema_in_prompt: bool | None = None
    """None shows a schema that has descriptions which the messages lack."""
    max_schema_size: int = 2**20
    max_compile_time: float = 5
    max_queue_length: int = 256
    """Requests beyond `max_sequences`."""
    max_queue_time: float | None = 600
    preload: bool = False
    idle_time: float | None = None
    """Seconds without a request, after which the model is unloaded."""
    trust_remote_code: bool = False
    allow_pickle: bool = False

    @property
    def is_named_reranker(self) -> bool:
        return "reranker" in f"{self.base_name or self.name} {self.source}".lower()

    @cached_property
    def load_key(self) -> str:
        """Models that have the same share their loaded weights, their slots and their cache."""
        values = (getattr(self, f.name) for f in fields(self) if f.name not in _FOR_EACH_REQUEST)
        return repr([self.is_named_reranker, *map(_in_order, values)])

    def answers_as(self, other: "ModelSpec") -> bool:
        return replace(self, name=other.name, aliases=other.aliases, preload=other.preload) == other

    def context_within(self, loaded: int) -> int:
        return min(loaded, self.context_cap or loaded)

    def with_dtype(self, dtype: Dtype) -> Self:
        return replace(self, name=f"{split_dtype(self.name)[0]}|{dtype}", dtype=dtype, aliases=())


def _in_order(value: object) -> object:
    if isinstance(value, ModelSpec):
        return value.load_key
    return sorted(value.items()) if isinstance(value, Mapping) else value


def split_dtype(name: str) -> tuple[str, Dtype | None]:
    """The two parts of `name|dtype`. Any other name comes back whole."""
    base, _, suffix = name.rpartition("|")
    return (base, suffix) if base and suffix in DTYPES else (name, None)
