"""`tokenmill batch`: its memory as it goes, and its speed beside a crowd over HTTP.

python -m benchmarks.batch MODEL --lines 200 --tokens 32

Both are timed from their first result to their last, which leaves the load out.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.launch import launched
from server.config.load import load_config
from server.core.validation import Json

CHAT = "/v1/chat/completions"
_CLIENTS = 32


def _report(way: str, lines: int, seconds: float, cpu_seconds: float) -> None:
    print(f"{way}: {lines / seconds:.1f} lines/s, {1000 * cpu_seconds / lines:.1f} ms of CPU each")


def _in_a_batch(model: str, bodies: list[Json], folder: Path, *, as_table: bool) -> None:
    source, target = folder / "in.jsonl", folder / "out.jsonl"
    with source.open("w") as file:
        for number, body in enumerate(bodies):
            request = {"custom_id": str(number), "url": CHAT, "body": body}
            print(json.dumps(body["messages"][0] if as_table else request), file=file)
    command: list[object] = [Path(sys.executable).with_name("tokenmill"), "batch", source, target]
    if as_table:
        command += ["--prompt", "{content}", "--max-tokens", bodies[0]["max_tokens"]]
        target = folder / "out.jsonl.progress"
    target.touch()
    done, samples = 0, []
    with subprocess.Popen([*map(str, command), "--model", model]) as run, target.open("rb") as out:
        process = psutil.Process(run.pid)
        while run.poll() is None:
            time.sleep(0.05)
            if done := done + out.read().count(b"\n"):
                with suppress(psutil.Error):
                    cpu, memory = sum(process.cpu_times()[:2]), process.memory_info().rss
                    samples.append((done, time.perf_counter(), cpu, memory))
    if run.returncode:
        sys.exit(run.returncode)
    last = next((sample for sample in samples if sample[0] == len(bodies)), samples[-1])
    lines, seconds, cpu_seconds, _ = (b - a for a, b in zip(samples[0], last, strict=True))
    _report("batch", int(lines), seconds, cpu_seconds)
    for share in (0.01, 0.1, 0.5, 1):
        peak = max((s[3] for s in samples if s[0] <= share * len(bodies)), default=samples[0][3])
        print(f"  at most {peak / 1e6:.0f} MB up to line {share * len(bodies):,.0f}")


def _over_http(model: str, bodies: list[Json]) -> None:
    with launched(load_config([model]).models[0]) as launch, ThreadPoolExecutor(_CLIENTS) as pool:

        def post(body: Json) -> tuple[float, float]:
            launch.client.http.post(CHAT, json=body).raise_for_status()
            return time.perf_counter(), sum(launch.process.cpu_times()[:2])

        first, *_, last = sorted(pool.map(post, bodies))
    _report(f"{_CLIENTS} clients", len(bodies) - 1, last[0] - first[0], last[1] - first[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--lines", type=int, default=200)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--no-http", action="store_true")
    parser.add_argument("--table", action="store_true", help="as rows, in place of requests")
    arguments = parser.parse_args()
    fields = {"max_tokens": arguments.tokens, "ignore_eos": True, "temperature": 0}
    bodies = [
        {"messages": [{"role": "user", "content": f"{n}: what is special about it?"}], **fields}
        for n in range(arguments.lines)
    ]
    with tempfile.TemporaryDirectory() as folder:
        _in_a_batch(arguments.model, bodies, Path(folder), as_table=arguments.table)
    if not arguments.no_http:
        _over_http(arguments.model, bodies)


if __name__ == "__main__":
    main()
