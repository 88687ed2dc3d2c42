"""/v1/embeddings against sentence-transformers, which this needs, on 1,000 sentences.

python -m benchmarks.embeddings http://127.0.0.1:8000 NAME...
"""

import argparse
import base64
import importlib
import time
from collections.abc import Callable
from functools import partial
from random import Random
from statistics import median

import numpy as np
from numpy.typing import NDArray

from benchmarks.client import Client
from benchmarks.workloads import filler

Vectors = NDArray[np.float32]


def through(client: Client, texts: list[str]) -> Vectors:
    body = {"model": client.model, "input": texts, "encoding_format": "base64"}
    rows = client.http.post("/v1/embeddings", json=body).raise_for_status().json()["data"]
    return np.stack([np.frombuffer(base64.b64decode(row["embedding"]), np.float32) for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("names", nargs="+", help="served names of the model")
    parser.add_argument("--peer", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    peer = importlib.import_module("sentence_transformers").SentenceTransformer(arguments.peer)
    ways: dict[str, Callable[[list[str]], Vectors]] = {"sentence-transformers": peer.encode}
    ways |= {name: partial(through, Client(arguments.url, name)) for name in arguments.names}
    rng = Random(0)
    texts = [filler(rng, min(200, int(rng.lognormvariate(3, 0.7)) + 3)) for _ in range(1000)]
    vectors = {name: embed(texts[:100]) for name, embed in ways.items()}
    speeds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(arguments.rounds):
        for name, embed in ways.items():
            started = time.perf_counter()
            vectors[name] = embed(texts)
            speeds[name].append(len(texts) / (time.perf_counter() - started))
    for name in ways:
        cosine = (vectors[name] * vectors["sentence-transformers"]).sum(axis=1).min()
        print(f"{name:24}{median(speeds[name]):8.0f} sentences/s, lowest cosine {cosine:.6f}")


if __name__ == "__main__":
    main()
