"""What an equal request costs in each dialect, over chat's time. They take turns on one server.

python -m benchmarks.dialects
"""

import argparse
import time
from random import Random
from statistics import median
from typing import Any

from benchmarks.launch import launched
from benchmarks.neighbours import steal_meter
from benchmarks.workloads import filler
from server.config.load import load_config
from server.config.schema import DEFAULT_MODEL

_CHAT = "/v1/chat/completions"
_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


def _bodies(messages: list[dict[str, str]], tools: list[str], tokens: int) -> dict[str, Any]:
    functions = [{"name": name, "parameters": _SCHEMA} for name in tools]
    wrapped = [{"type": "function", "function": function} for function in functions]
    greedy = {"max_tokens": tokens, "temperature": 0}
    return {
        _CHAT: {"messages": messages, "tools": wrapped, **greedy},
        "/v1/responses": {"input": messages, "tools": functions, **greedy},
        "/v1/messages": {
            "messages": messages,
            "tools": [{"name": name, "input_schema": _SCHEMA} for name in tools],
            **greedy,
        },
        "/api/chat": {
            "messages": messages,
            "tools": wrapped,
            "options": {"num_predict": tokens, "temperature": 0},
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--tokens", type=int, default=32)
    arguments = parser.parse_args()
    [spec] = load_config([arguments.model]).models
    rng = Random(0)
    question = {"role": "user", "content": "Write a long essay on lighthouses."}
    history = [{"role": role, "content": filler(rng, 100)} for role in ("user", "assistant") * 10]
    cases = {
        "a question": _bodies([question], [], arguments.tokens),
        "21 turns, 8 tools": _bodies([*history, question], list("abcdefgh"), arguments.tokens),
    }
    with launched(spec) as server:

        def seconds(path: str, body: dict[str, Any]) -> float:
            started = time.perf_counter()
            server.client.http.post(path, json=body).raise_for_status()
            return time.perf_counter() - started

        for name, bodies in cases.items():
            seconds(_CHAT, bodies[_CHAT])  # With the prompt cached, a dialect's share is largest.
            for stream in (False, True):
                stolen = steal_meter()
                orders = (rng.sample(list(bodies), len(bodies)) for _ in range(arguments.rounds))
                rounds = [
                    {path: seconds(path, bodies[path] | {"stream": stream}) for path in order}
                    for order in orders
                ]
                chat = median(times[_CHAT] for times in rounds)
                print(f"{name}, {'streamed' if stream else 'plain'}: {chat:.3f} s, {stolen()}")
                for path in list(bodies)[1:]:
                    print(f"  {path:16}{median(t[path] / t[_CHAT] for t in rounds):.3f}")


if __name__ == "__main__":
    main()
