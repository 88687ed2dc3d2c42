"""Where the files of Ollama's own converter differ from llama.cpp's, in their metadata."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from engines.errors import UnsupportedModelError
from engines.gguf.header import TensorInfo

_PRE, _TOKENS = "tokenizer.ggml.pre", "tokenizer.ggml.tokens"
_KEYS = {
    "rope.global.freq_base": "rope.freq_base",
    "rope.local.freq_base": "rope.freq_base_swa",
    "rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast",
    "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
    "rope.scaling.mscale_all_dim": "rope.scaling.yarn_log_multiplier",
    "rope.scaling_beta": "attention.temperature_scale",
}
_SPLITTINGS = {"gptoss": "gpt-4o", "mistral3": "tekken", "lfm2": "lfm2"}
_END_OF_TURN_IN_LLAMA3 = 128009, "<|eot_id|>"


def left_unsaid(stated: Mapping[str, Any], tensors: Mapping[str, TensorInfo]) -> dict[str, Any]:
    """What llama.cpp's converter would have written besides, or in place of a "default"."""
    name = str(stated.get("general.architecture"))
    if name == "gptoss" and "blk.0.ffn_gate_up_exps.weight" in tensors:
        raise UnsupportedModelError("it is in Ollama's first layout of gpt-oss. Pull it again")
    own = {new: stated[f"{name}.{old}"] for old, new in _KEYS.items() if f"{name}.{old}" in stated}
    is_long = stated.get(f"{name}.context_length") == 2**17
    if name == "gemma3" and is_long and f"{name}.rope.scaling.type" not in stated:
        own |= {"rope.scaling.type": "linear", "rope.scaling.factor": 8}
    implied = {f"{name}.{key}": value for key, value in own.items()}
    if name.startswith("gemma"):
        implied["tokenizer.ggml.add_space_prefix"] = False
    implied = {key: value for key, value in implied.items() if key not in stated}
    if str(stated.get(_PRE, "default")) == "default" and (splitting := _splitting(name, stated)):
        implied[_PRE] = splitting
    return implied


def _splitting(architecture: str, stated: Mapping[str, Any]) -> str | None:
    id_, text = _END_OF_TURN_IN_LLAMA3
    is_llama3 = architecture == "llama" and text in islice(stated.get(_TOKENS, ()), id_, id_ + 1)
    return "llama-bpe" if is_llama3 else _SPLITTINGS.get(architecture)
