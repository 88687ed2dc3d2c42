"""What an operator decides about a model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

EngineName = Literal["auto", "onnx"]
Dtype = Literal["auto", "q8", "q4", "fp32"]


@dataclass(frozen=True)
class ModelSpec:
    name: str
    source: str | Path
    """A Hugging Face id, or a folder."""
    cache_dir: Path
    engine: EngineName = "auto"
    dtype: Dtype = "auto"
    context: int | None = None
    threads: int | None = None
    max_sequences: int = 16
