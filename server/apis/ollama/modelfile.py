"""A model's defaults, as `ollama show` prints them and `ollama create` reads them back."""

import json

from engines.options import ModelSpec

_NAMES = {"repetition_penalty": "repeat_penalty", "penalty_window": "repeat_last_n"}
# Ollama's command refuses a Modelfile that has any other.
_READABLE = {
    *("num_ctx", "num_predict", "stop", "seed", "temperature", "top_k", "top_p", "min_p"),
    *("typical_p", "presence_penalty", "frequency_penalty", *_NAMES.values()),
}
_QUOTES = '"""'


def parameter_lines(spec: ModelSpec, context: int | None) -> str:
    pairs = _parameters(spec, context)
    return "\n".join(f"{name} {json.dumps(value, ensure_ascii=False)}" for name, value in pairs)


def modelfile(spec: ModelSpec) -> str:
    """What its syntax cannot hold is inherited from the model itself."""
    parameters = _parameters(spec, spec.context_cap)
    stated = [(f"PARAMETER {name}", value) for name, value in parameters if name in _READABLE]
    stated += [("SYSTEM", spec.system)] if spec.system else []
    plain = [(key, value) for key, value in stated if _QUOTES not in str(value)]
    is_whole = len(plain) == len(parameters) + (spec.system is not None)
    lines = [f"FROM {spec.base_name if spec.base_name and is_whole else spec.name}"]
    lines += (f"{k} {_QUOTES}{v}{_QUOTES}" if isinstance(v, str) else f"{k} {v}" for k, v in plain)
    return "\n".join(lines) + "\n"


def _parameters(spec: ModelSpec, context: int | None) -> list[tuple[str, object]]:
    limits = [("num_ctx", context or None), ("num_predict", spec.max_tokens or None)]
    sampling = sorted((_NAMES.get(name, name), value) for name, value in spec.sampling.items())
    stops = [("stop", stop) for stop in spec.stops or ()]
    return [(name, value) for name, value in (*limits, *sampling, *stops) if value is not None]
