"""Runs the benchmarks: `make bench ARGS="--only speed --rounds 9"`."""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from random import Random
from statistics import median

from benchmarks import load
from benchmarks.accuracy import late_kl, mean_kl
from benchmarks.bare_model import one_stream_speed, open_runner
from benchmarks.launch import launched
from benchmarks.neighbours import steal_meter
from benchmarks.text import longest_pause, streaming_microseconds
from benchmarks.workloads import Figures, crowd, essay, filler
from engines.loading.sources import locate
from engines.loading.text import load_tokenizer
from engines.options import ModelSpec
from server.config.load import load_config
from server.config.schema import DEFAULT_MODEL


def speed(spec: ModelSpec, rounds: int) -> Iterator[Figures]:
    """The bare model and the server take turns, so that the machine's drift hits both."""
    runner = open_runner(spec)
    with launched(spec) as server:
        for _ in range(rounds):
            timing = server.client.ask(essay(Random()), max_tokens=96)
            bare = one_stream_speed(runner, timing.prompt_tokens, timing.completion_tokens)
            yield {
                "bare model, tokens/s": bare,
                "chat, tokens/s": timing.writing_speed,
                "chat / bare model": timing.writing_speed / bare,
            } | crowd(server.client, Random())


def growth(spec: ModelSpec, rounds: int) -> Iterator[Figures]:
    """Each on a new server, so that its memory is its own."""
    for _ in range(rounds):
        figures: Figures = {}
        for measure, sizes in [
            (load.with_clients, load.CLIENTS),
            (load.with_context, load.CONTEXTS),
        ]:
            for size in sizes:
                with launched(spec) as server:
                    figures |= measure(server, size)
        yield figures


def fairness(spec: ModelSpec, rounds: int) -> Iterator[Figures]:
    with launched(spec) as server:
        for _ in range(rounds):
            yield load.beside_a_long_prompt(server)


def start(spec: ModelSpec, rounds: int) -> Iterator[Figures]:
    open_runner(spec)  # Converts it.
    for _ in range(rounds):
        with launched(spec) as server:
            server.client.ask(essay(Random()), max_tokens=96)
            yield {
                "start to /health, s": server.health_seconds,
                "start to first token, s": server.first_token_seconds,
                "resident after a chat, MB": server.megabytes,
            }


def saved(spec: ModelSpec, rounds: int) -> Iterator[Figures]:
    """A long opening, and then another question after it on each of some new servers."""
    opening = filler(Random(), 4000)
    with tempfile.TemporaryDirectory() as folder:
        config = json.dumps({"prefix_cache_dir": folder, "prefix_cache_size": "4GB"})

        def first_token() -> float:
            with launched(spec, config) as server:
                timing = server.client.ask(essay(Random()), opening, max_tokens=1)
            return timing.first_token_at - timing.asked_at

        cold = first_token()
        for _ in range(rounds):
            yield {"4,000 new tokens, s": cold, "4,000 from disk, s": first_token()}


def accuracy(spec: ModelSpec, _rounds: int) -> Iterator[Figures]:
    yield {"mean KL from fp32": mean_kl(spec), "at the end of 6,000 tokens": late_kl(spec)}


def text(spec: ModelSpec, rounds: int) -> Iterator[Figures]:
    tokenizer = load_tokenizer(locate(spec.source, spec.revision), spec)
    with launched(spec) as server:
        for _ in range(rounds):
            early, late = (streaming_microseconds(tokenizer, n) for n in (100, 10_000))
            yield {
                "a token at 100, µs": early,
                "a token at 10,000, µs": late,
                "longest pause alone, ms": longest_pause(server.client, 0),
                "beside 1 MB texts, ms": longest_pause(server.client, 10**6),
            }


PARTS: dict[str, Callable[[ModelSpec, int], Iterator[Figures]]] = {
    part.__name__: part for part in (speed, start, saved, accuracy, text, growth, fairness)
}


def report(rounds: Sequence[Figures]) -> None:
    for name in rounds[0]:
        values = [figures[name] for figures in rounds]
        spread = f"({min(values):.3g} to {max(values):.3g})" if len(values) > 1 else ""
        print(f"{name:28}{median(values):9.3g}  {spread}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the median and range of each figure.")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    flags = {"engine": arguments.engine, "dtype": arguments.dtype}
    [spec] = load_config([arguments.model], flags).models
    for part in arguments.only:
        stolen = steal_meter()
        report(list(PARTS[part](spec, arguments.rounds)))
        print(stolen())


if __name__ == "__main__":
    main()
