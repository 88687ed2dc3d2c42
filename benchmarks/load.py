"""How a server behaves as its clients and their contexts grow, and beside a long prompt."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from random import Random

from benchmarks.launch import Launch
from benchmarks.workloads import Figures, crowd, essay, filler

CLIENTS = (1, 2, 4, 8, 16, 32)
CONTEXTS = (800, 2000, 4000, 7800)


def with_clients(server: Launch, clients: int) -> Figures:
    [speed] = crowd(server.client, Random(), clients).values()
    return {f"{clients} clients, tokens/s": speed, f"{clients} clients, MB": server.megabytes}


def with_context(server: Launch, tokens: int) -> Figures:
    timing = server.client.ask(essay(Random()), filler(Random(), tokens), max_tokens=64)
    return {
        f"at {tokens}, prompt tokens": timing.prompt_tokens,
        f"at {tokens}, first token, s": timing.first_token_at - timing.asked_at,
        f"at {tokens}, tokens/s": timing.writing_speed,
        f"at {tokens}, MB": server.megabytes,
    }


def beside_a_long_prompt(server: Launch) -> Figures:
    """Short requests keep coming while 4,000 tokens are read: first streams, then single tokens."""
    client, rng = server.client, Random()
    pauses, starts = [0.0], [0.0]
    with ThreadPoolExecutor(1) as pool:
        for max_tokens in (30, 1):
            reading = pool.submit(client.ask, "Say more.", filler(rng, 4000), max_tokens=1)
            while not reading.done():
                time.sleep(rng.random())
                timing = client.ask(essay(rng), max_tokens=max_tokens)
                starts.append(timing.first_token_at - timing.asked_at)
                pauses += (later - earlier for earlier, later in pairwise(timing.token_times))
            reading.result()
    return {"longest pause, ms": 1e3 * max(pauses), "slowest start, ms": 1e3 * max(starts)}
