"""A runner's speed with no server around it: no scheduler, sampler, text or HTTP."""

import time

from engines.loading.model import prepare_model
from engines.memory import Memory
from engines.options import ModelSpec
from engines.types import ModelRunner, Span


def one_stream_speed(runner: ModelRunner, prompt_tokens: int, new_tokens: int) -> float:
    """Tokens a second, after a prompt of the given length."""
    runner.forward([Span(0, 0, range(prompt_tokens), 1)])
    started = time.perf_counter()
    for position in range(prompt_tokens, prompt_tokens + new_tokens):
        runner.forward([Span(0, position, [position], 1)])
    return new_tokens / (time.perf_counter() - started)


def open_runner(spec: ModelSpec) -> ModelRunner:
    choice, opener = prepare_model(spec, Memory())
    runner = opener(choice.sizing.context)
    assert isinstance(runner, ModelRunner)
    return runner
