"""What text costs: streaming a long reply, and tokenizing a large text beside a stream."""

import inspect
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice, pairwise
from random import Random

from benchmarks.client import Client
from benchmarks.workloads import essay
from tokenizers_ext.text_stream import TextStream
from tokenizers_ext.tokenizer import Tokenizer

_SAMPLE = inspect.getsource(inspect) + "水車が回る 🌾" * 2000
_STOPS = ["\n\nUser:", "<END>"]
_WINDOW = 100


def streaming_microseconds(tokenizer: Tokenizer, written: int) -> float:
    """For each of the same hundred tokens, after `written` others. The best of twenty tries."""
    pieces = [tokenizer.token_bytes[id_] for id_ in tokenizer.encode(_SAMPLE)]
    times = []
    for _ in range(20):
        stream = TextStream[None](_STOPS)
        for piece in islice(cycle(pieces), written):
            stream.push(None, piece)
        started = time.perf_counter()
        for piece in pieces[:_WINDOW]:
            stream.push(None, piece)
        times.append(time.perf_counter() - started)
    return min(times) / _WINDOW * 1e6


def longest_pause(client: Client, text_bytes: int) -> float:
    """The most milliseconds between a stream's tokens while another client tokenizes."""
    text = (_SAMPLE.encode() * 10)[:text_bytes].decode(errors="ignore")
    with ThreadPoolExecutor(1) as pool:
        streaming = pool.submit(client.ask, essay(Random()), max_tokens=96)
        while text and not streaming.done():
            client.http.post("/tokenize", json={"prompt": text}).raise_for_status()
    return max(b - a for a, b in pairwise(streaming.result().token_times)) * 1e3
