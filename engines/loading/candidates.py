"""Which engines may run a model, and in what order they are asked."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

from engines.embedding.recipe import Recipe
from engines.errors import UnsupportedModelError
from engines.loading.plan import Plan, Planner
from engines.options import CPU_PROVIDER, ModelSpec
from engines.system.processor import has_nvidia_gpu, is_apple_silicon
from engines.types import Task
from tokenizers_ext.imports import LATE_IMPORT

_INSTALL_TORCH = (
    "Install it with `pip install torch`, `make torch` in a clone, or EXTRAS=torch for the image"
)


@dataclass(frozen=True)
class Candidate:
    name: str
    module: str
    dtypes: tuple[str, ...]
    encoder_module: str | None = None

    def planner(self, recipe: Recipe | None) -> Planner:
        if not (module := self.encoder_module if recipe else self.module):
            raise UnsupportedModelError("it is for models that write text")
        if self is TORCH and not find_spec("torch"):
            raise UnsupportedModelError(f"torch is not installed. {_INSTALL_TORCH}")
        with LATE_IMPORT:  # A runtime is imported with its first model.
            planner: Callable[..., Sequence[Plan]] = importlib.import_module(module).plans
        return partial(planner, recipe=recipe) if recipe else planner


NATIVE = Candidate(
    "native",
    "engines.native.loader",
    ("stored", "q8", "q6", "q5", "q4", "q3"),
    "engines.native.encoders.loader",
)
FUSED = Candidate("onnx", "engines.onnx.fused.loader", ("q8", "q4", "fp32"))
EXPORT = Candidate(
    "onnx-export",
    "engines.onnx.export.loader",
    ("fp32", "fp16", "q8", "int8", "uint8", "q4", "bnb4", "q4f16"),
    "engines.onnx.export.encoder",
)
TORCH = Candidate(
    "torch", "engines.torch.loader", ("fp32", "fp16", "bf16"), "engines.torch.encoder"
)
_FOR_AUDIO: dict[Task, Candidate] = {
    "transcription": Candidate("native", "engines.native.transcription.loader", ("q8",)),
    "speech": Candidate("onnx", "engines.onnx.piper", ("fp32",)),
}
AUDIO_TASKS = _FOR_AUDIO.keys()
_BY_SETTING = {
    "auto": (NATIVE, FUSED, EXPORT, TORCH),
    "native": (NATIVE,),
    "onnx": (FUSED, EXPORT),
    "onnx-export": (EXPORT,),
    "torch": (TORCH,),
}


def candidates(spec: ModelSpec) -> dict[Candidate, str]:
    """Each engine that the settings allow, best first, with why it would be picked."""
    allowed = list(_BY_SETTING[spec.engine])
    reason = "engine is set" if spec.engine != "auto" else "the fastest that can run it"
    needs = {f"dtype {spec.dtype}": [e for e in allowed if spec.dtype in ("auto", *e.dtypes)]}
    if spec.device not in ("auto", "cpu"):
        needs[f"device {spec.device}"] = [TORCH]
    if spec.providers != (CPU_PROVIDER,) and spec.engine != "torch":
        needs[f"providers {', '.join(spec.providers)}"] = [EXPORT]
    for setting, able in needs.items():
        left = [engine for engine in allowed if engine in able]
        if not left:
            offers = "; ".join(f"{e.name} has {', '.join(e.dtypes)}" for e in allowed)
            remedy = offers if setting.startswith("dtype") else f"only {able[0].name} takes it"
            settings = ", ".join(dict.fromkeys([f"engine {spec.engine}", *needs]))
            raise UnsupportedModelError(f"no engine has {settings}: {remedy}")
        if left[0] is not allowed[0]:
            reason = f"{setting} asks for it"
        allowed = left
    found = dict.fromkeys(allowed, reason)
    if TORCH in allowed[1:] and spec.device == "auto" and _torch_sees_a_gpu():
        del found[TORCH]
        return {TORCH: "there is a CUDA GPU"} | found
    return found


def audio_engine(spec: ModelSpec, task: Task) -> Candidate:
    own = _FOR_AUDIO[task]
    has = {"engine": own.name, "dtype": own.dtypes[0], "device": "cpu"}
    for setting, value in has.items():
        if (asked := getattr(spec, setting)) not in ("auto", value):
            raise UnsupportedModelError(
                f"it runs only with {setting} {value}, and not {asked}. Set {setting} to auto, "
                "with its flag or in the model's own entry in the config"
            )
    if stated := next((key for key in ("draft", "adapter") if getattr(spec, key)), None):
        raise UnsupportedModelError(f"a model for {task} takes no {stated}. Remove it")
    return own


def idle_gpu_hint(spec: ModelSpec) -> str | None:
    """How to use a GPU, for a model that is about to run without one."""
    if spec.device != "auto" or spec.providers != (CPU_PROVIDER,):
        return None
    use = "set engine: torch and dtype: auto"
    if is_apple_silicon():
        return f"This Mac's GPU is idle. To use it, install torch, {use}, and device: mps."
    if not has_nvidia_gpu():
        return None
    if not find_spec("torch"):
        return f"An NVIDIA GPU is idle, since torch is missing. {_INSTALL_TORCH}."
    return f"An NVIDIA GPU is idle. To use it, have a CUDA build of torch installed, and {use}."


def _torch_sees_a_gpu() -> bool:
    if not (has_nvidia_gpu() and find_spec("torch")):
        return False
    with LATE_IMPORT:
        from engines.torch.devices import has_cuda

    return has_cuda()
