"""Many mixed requests from many clients, and then a check of the server's state.

python -m benchmarks.soak
"""

import argparse
import json
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from random import Random
from statistics import median, quantiles
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.client import Client
from benchmarks.launch import Launch, launched
from server.config.load import load_config

_CHAT = "/v1/chat/completions"
_SETTLED_AFTER = 500
_TOPICS = ["salt", "paper", "clocks", "canals", "comets", "bees", "maps", "tides"]


class Soak:
    """Each reply must hold its own request's number, or equal the one that its seed gave alone."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._alone = {topic: self._seeded(topic) for topic in _TOPICS}
        self.kinds: dict[Callable[[int], bool], int] = {
            self.stream: 35, self.schema: 15, self.tool: 5, self.response: 10,
            self.disconnect: 15, self.bad_input: 20,
        }  # fmt: skip

    def stream(self, number: int) -> bool:
        topic = _TOPICS[number % len(_TOPICS)]
        return self._seeded(topic) == self._alone[topic]

    def schema(self, number: int) -> bool:
        reply = self._client.ask("Hi.", structured_outputs={"json": {"const": [number]}})
        return bool(json.loads(reply.text) == [number])

    def tool(self, number: int) -> bool:
        tools = [{"type": "function", "function": {"name": f"f{number % 10}"}}]
        body = self._body(tools=tools, tool_choice="required", parallel_tool_calls=False)
        [choice] = self._client.http.post(_CHAT, json=body).raise_for_status().json()["choices"]
        return bool(choice["message"]["tool_calls"][0]["function"]["name"] == f"f{number % 10}")

    def response(self, number: int) -> bool:
        body = {
            "model": self._client.model,
            "input": "Hi.",
            "structured_outputs": {"choice": [str(number)]},
        }
        reply = self._client.http.post("/v1/responses", json=body).raise_for_status().json()
        return bool(reply["output"][0]["content"][0]["text"] == str(number))

    def disconnect(self, number: int) -> bool:
        with self._client.http.stream("POST", _CHAT, json=self._body(stream=True)) as response:
            return any(
                n >= number % 5 for n, _ in enumerate(response.raise_for_status().iter_lines())
            )

    def bad_input(self, number: int) -> bool:
        faults: list[dict[str, Any]] = [{"n": 0}, {"model": "absent"}, {"stop": ["\ud800"]}]
        faults += [{"structured_outputs": {"regex": "("}}, {"messages": [{"role": "user"}]}]
        content = json.dumps(self._body(**faults[number % len(faults)]))
        return self._client.http.post(_CHAT, content=content).status_code in (400, 404)

    def swap(self, _: int) -> bool:
        other = {"model": f"{self._client.model}|q4"}
        self._client.http.post(_CHAT, json=self._body(max_tokens=2, **other)).raise_for_status()
        return self._client.http.post("/v1/models/unload", json=other).status_code in (200, 409)

    def _seeded(self, topic: str) -> str:
        return self._client.ask(f"Write about {topic}.", max_tokens=8, seed=1).text

    def _body(self, **fields: Any) -> dict[str, Any]:
        return {
            "model": self._client.model,
            "messages": [{"role": "user", "content": "Hi."}],
        } | fields


def busy_slots(client: Client) -> float:
    families = text_string_to_metric_families(client.http.get("/metrics").text)
    wanted = ("running_sequences", "queued_sequences", "open_requests")
    return sum(s.value for f in families if f.name.endswith(wanted) for s in f.samples)


def probe(server: Launch, stop: threading.Event) -> list[float]:
    seconds = []
    while not stop.wait(0.05):
        started = time.perf_counter()
        server.client.http.get("/health").raise_for_status()
        seconds.append(time.perf_counter() - started)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--clients", type=int, default=32)
    arguments = parser.parse_args()
    [spec] = load_config([arguments.model]).models
    faults, stop = Counter[str](), threading.Event()
    with (
        launched(spec) as server,
        ThreadPoolExecutor(arguments.clients) as pool,
        ThreadPoolExecutor(1) as prober,
    ):
        soak = Soak(server.client)

        def one(number: int) -> None:
            [kind] = Random(number).choices(list(soak.kinds), list(soak.kinds.values()))
            kind = soak.swap if number % 250 == 100 else kind
            try:
                faults[f"{kind.__name__}: a wrong reply"] += not kind(number)
            except Exception as error:
                faults[f"{kind.__name__}: {error!r}"[:200]] += 1

        probing, started, megabytes = prober.submit(probe, server, stop), time.perf_counter(), []
        for numbers in (range(_SETTLED_AFTER), range(_SETTLED_AFTER, arguments.requests)):
            list(pool.map(one, numbers))
            time.sleep(1)  # For the last disconnects to be noticed.
            megabytes.append(server.megabytes)
        stop.set()
        health, busy = probing.result(), busy_slots(server.client)
    slow, growth = quantiles(health, n=100)[98], megabytes[1] / megabytes[0] - 1
    print(f"{arguments.requests} requests in {time.perf_counter() - started:.0f} s")
    print(f"faults: {dict(+faults)}; busy at the end: {busy:g}")
    print(f"resident: {megabytes[0]:.0f} to {megabytes[1]:.0f} MB, {growth:+.1%}")
    print(f"/health: median {median(health) * 1e3:.1f} ms, 99th percentile {slow * 1e3:.0f} ms")
    sys.exit(bool(+faults or busy or growth > 0.05 or slow > 0.1))


if __name__ == "__main__":
    main()
