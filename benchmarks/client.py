"""Timed requests to a server on loopback."""

import json
import time
from dataclasses import dataclass
from typing import Any

import httpx


@dataclass(frozen=True)
class Timing:
    text: str
    prompt_tokens: int
    completion_tokens: int
    asked_at: float
    token_times: list[float]

    @property
    def first_token_at(self) -> float:
        return self.token_times[0]

    @property
    def writing_speed(self) -> float:
        """Tokens a second, after the first."""
        return (self.completion_tokens - 1) / (self.token_times[-1] - self.first_token_at)


class Client:
    def __init__(self, url: str, model: str) -> None:
        # A server may close a kept connection just as the next request is sent.
        fresh = httpx.Limits(max_keepalive_connections=0)
        self.http = httpx.Client(base_url=url, timeout=600, trust_env=False, limits=fresh)
        self.model = model

    @classmethod
    def at(cls, address: str) -> "Client":
        """From URL#MODEL."""
        url, _, model = address.partition("#")
        return cls(url, model)

    def ask(self, question: str | list[Any], system: str | None = None, **options: Any) -> Timing:
        turns = {"system": system, "user": question}
        body = {
            "model": self.model,
            "messages": [{"role": role, "content": text} for role, text in turns.items() if text],
            "temperature": 0.7,
            "top_p": 0.9,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        asked_at = time.perf_counter()
        with self.http.stream("POST", "/v1/chat/completions", json=body | options) as response:
            lines = response.raise_for_status().iter_lines()
            events = [(time.perf_counter(), line) for line in lines if line.startswith("data: {")]
        chunks = [json.loads(line.removeprefix("data: ")) for _, line in events]
        text = "".join(
            c["delta"].get("content") or "" for chunk in chunks for c in chunk["choices"]
        )
        usage = chunks[-1]["usage"]
        times = [at for at, _ in events[1:]]  # The first event holds only the role.
        return Timing(text, usage["prompt_tokens"], usage["completion_tokens"], asked_at, times)
