"""/v1/embeddings against sentence-transformers, which this needs, on 1,000 sentences.

python -m benchmarks.embeddings MODEL URL#NAME...
"""

import base64
import importlib
from collections.abc import Callable
from functools import partial
from random import Random

import numpy as np
from numpy.typing import NDArray

from benchmarks.client import Client
from benchmarks.prose import topics
from benchmarks.rounds import arguments_for, in_turns
from benchmarks.workloads import filler

Vectors = NDArray[np.float32]
_PEER = "sentence-transformers"


def through(client: Client, texts: list[str]) -> Vectors:
    body = {"model": client.model, "input": texts, "encoding_format": "base64"}
    rows = client.http.post("/v1/embeddings", json=body).raise_for_status().json()["data"]
    return np.stack([np.frombuffer(base64.b64decode(row["embedding"]), np.float32) for row in rows])


def main() -> None:
    arguments = arguments_for(__doc__, _PEER, rounds=5)
    peer = importlib.import_module("sentence_transformers").SentenceTransformer(arguments.model)
    ways: dict[str, Callable[[list[str]], Vectors]] = {_PEER: peer.encode}
    ways |= {server: partial(through, Client.at(server)) for server in arguments.servers}
    rng = Random(0)
    texts = [filler(rng, min(200, int(rng.lognormvariate(3, 0.7)) + 3)) for _ in range(1000)]
    timed = in_turns({name: partial(ways[name], texts) for name in ways}, arguments.rounds)
    prose = [paragraph for topic in topics() for paragraph in topic][:500]
    exact = np.concatenate([timed[_PEER][1], peer.encode(prose)])
    for name, (seconds, vectors) in timed.items():
        cosines = _cosines(exact, np.concatenate([vectors, ways[name](prose)]))
        accuracy = f"cosine {cosines.mean():.5f}, at least {cosines.min():.5f}"
        print(f"{name:44}{len(texts) / seconds:6.0f} sentences/s, {accuracy}")


def _cosines(first: Vectors, second: Vectors) -> Vectors:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    cosines: Vectors = (first * second).sum(axis=1) / lengths
    return cosines


if __name__ == "__main__":
    main()
