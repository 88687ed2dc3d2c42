"""Times a model on this machine, beside what the hardware allows. The table is for a bug report."""

import time
from dataclasses import replace
from statistics import median

import psutil

from engines.errors import UnsupportedModelError
from engines.loading.candidates import NATIVE
from engines.loading.choice import tasks_of
from engines.loading.failures import explained
from engines.loading.model import prepare_model
from engines.loading.sizing import megabytes
from engines.loading.sources import locate
from engines.native.limits import bytes_a_second, products_a_second
from engines.native.runner import NativeRunner
from engines.types import Span
from server.config.problems import ConfigError
from server.config.specs import Config
from server.report import Row, machine_rows, table

_PROMPT_TOKENS, _REPLY_TOKENS = 512, 32
_ROUNDS, _ENOUGH_SECONDS = 3, 20
_MOST_BYTES_READ = 2**30


def run(config: Config, model: str | None) -> None:
    spec = config.spec(model) if model else config.models[0]
    if spec.dtype not in ("auto", *NATIVE.dtypes):
        raise ConfigError(
            f"Only the native engine is timed, and it has no {spec.dtype}. "
            f"Use one of: {', '.join(NATIVE.dtypes)}."
        )
    spec = replace(spec, engine="native", device="cpu", draft=None)
    memory = config.memory()
    with explained(spec.name, "time"):
        if "generation" not in (tasks := tasks_of(locate(spec.source, spec.revision), spec)):
            raise UnsupportedModelError(f"it is for {tasks[0]}. Name a model that writes text")
        choice, open_runner = prepare_model(spec, memory)
        runner = open_runner(choice.sizing.context)
    assert isinstance(runner, NativeRunner)
    if (prompt := min(_PROMPT_TOKENS, runner.context - _REPLY_TOKENS)) < 1:
        raise ConfigError(f"Timing needs a context of over {_REPLY_TOKENS} tokens. Raise context.")
    reading, writing = _speeds(runner, prompt)
    program, target, threads = runner.program, runner.target, runner.threads
    read = program.read_share * program.weight_bytes
    room = min(int(read), _MOST_BYTES_READ, memory.host.device.available() // 2)
    bandwidth, products = bytes_a_second(target, threads, room), products_a_second(target, threads)
    installed = psutil.virtual_memory().total
    rows = {
        "Target": target.name,
        "Threads": str(threads),
        "Model": f"{spec.name} at {choice.sizing.plan.dtype}, {megabytes(program.weight_bytes)} MB",
        "Memory": f"{installed / 2**30:.0f} GiB, read at {bandwidth / 1e9:.1f} GB/s",
        "Arithmetic": f"{products / 1e9:.1f} G products of bytes a second",
        f"Prompt of {prompt} tokens": _beside(
            reading, products / program.products_a_token, "arithmetic"
        ),
        f"Reply of {_REPLY_TOKENS} tokens": _beside(writing, bandwidth / read, "memory"),
    }
    print(table([*machine_rows(), *(Row(*row) for row in rows.items())]))


def _speeds(runner: NativeRunner, prompt: int) -> tuple[float, float]:
    """In tokens a second, with no server around it. A slow model gets fewer rounds."""
    tokens = [position * 7919 % runner.vocab_size for position in range(prompt + _REPLY_TOKENS)]
    reading, writing, first = list[float](), list[float](), time.perf_counter()
    while len(reading) < _ROUNDS and time.perf_counter() - first < _ENOUGH_SECONDS:
        started = time.perf_counter()
        for start in range(0, prompt, runner.step_tokens):
            end = min(prompt, start + runner.step_tokens)
            runner.forward([Span(0, start, tokens[start:end], int(end == prompt))])
        reading.append(prompt / ((has_read := time.perf_counter()) - started))
        for position in range(prompt, len(tokens)):
            runner.forward([Span(0, position, [tokens[position]], 1)])
        writing.append(_REPLY_TOKENS / (time.perf_counter() - has_read))
    return median(reading), median(writing)


def _beside(speed: float, limit: float, bound: str) -> str:
    return f"{speed:,.1f} tokens/s: {speed / limit:.0%} of the {limit:,.1f} that the {bound} allows"
