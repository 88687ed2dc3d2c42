"""Timed requests to a server on loopback."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx

REPLY_TOKENS = 96
CROWD = 8
_TOPICS = ["lighthouses", "paper", "monsoons", "clocks", "canals", "salt", "comets", "violins"]


@dataclass(frozen=True)
class Timing:
    prompt_tokens: int
    completion_tokens: int
    token_times: list[float]

    @property
    def first_token_at(self) -> float:
        return self.token_times[0]


class Client:
    def __init__(self, url: str, model: str) -> None:
        self.http = httpx.Client(base_url=url, timeout=600, trust_env=False)
        self.model = model

    def ask_for_essay(self, max_tokens: int = REPLY_TOKENS) -> Timing:
        # The number keeps the prompt out of the cache.
        question = f"Task {random.getrandbits(24)}: write a long essay on {random.choice(_TOPICS)}."
        body = {
            "model": self.model,
            "messages": [{"role": "user", "content": question}],
            "max_tokens": max_tokens,
            "temperature": 0.7,
            "top_p": 0.9,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        with self.http.stream("POST", "/v1/chat/completions", json=body) as response:
            lines = response.raise_for_status().iter_lines()
            events = [(time.perf_counter(), line) for line in lines if line.startswith("data: {")]
        usage = json.loads(events[-1][1].removeprefix("data: "))["usage"]
        times = [at for at, _ in events[1:]]  # The first event holds only the role.
        return Timing(usage["prompt_tokens"], usage["completion_tokens"], times)


def chat_speed(timing: Timing) -> float:
    """Tokens a second, after the first."""
    return (timing.completion_tokens - 1) / (timing.token_times[-1] - timing.first_token_at)


def crowd_speed(client: Client) -> float:
    """Tokens a second over all clients, their prompts' time included."""
    started = time.perf_counter()
    with ThreadPoolExecutor(CROWD) as pool:
        timings = list(pool.map(client.ask_for_essay, [REPLY_TOKENS] * CROWD))
    return sum(timing.completion_tokens for timing in timings) / (time.perf_counter() - started)
