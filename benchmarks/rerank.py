"""/v1/rerank against sentence-transformers' CrossEncoder, which this needs, on 100 queries.

python -m benchmarks.rerank MODEL URL#NAME...

A query is the start of a paragraph. Its 20 documents are other paragraphs on the same topic, so
none is an obvious winner.
"""

import importlib
from collections.abc import Callable
from functools import partial
from random import Random

from benchmarks.client import Client
from benchmarks.prose import topics
from benchmarks.rounds import arguments_for, in_turns

_PEER = "CrossEncoder"
_QUERIES, _DOCUMENTS, _QUERY_WORDS = 100, 20, 10


def through(client: Client, query: str, documents: list[str]) -> int:
    body = {"model": client.model, "query": query, "documents": documents}
    results = client.http.post("/v1/rerank", json=body).raise_for_status().json()["results"]
    return int(results[0]["index"])


def main() -> None:
    arguments = arguments_for(__doc__, _PEER, rounds=3)
    peer = importlib.import_module("sentence_transformers").CrossEncoder(arguments.model)
    ways: dict[str, Callable[[str, list[str]], int]] = {
        _PEER: lambda query, documents: peer.rank(query, documents)[0]["corpus_id"]
    }
    ways |= {server: partial(through, Client.at(server)) for server in arguments.servers}
    rng, large = Random(0), [topic for topic in topics() if len(topic) > _DOCUMENTS]
    samples = [rng.sample(rng.choice(large), 1 + _DOCUMENTS) for _ in range(_QUERIES)]

    def firsts(name: str) -> list[int]:
        return [ways[name](" ".join(q.split()[:_QUERY_WORDS]), rest) for q, *rest in samples]

    timed = in_turns({name: partial(firsts, name) for name in ways}, arguments.rounds)
    for name, (seconds, own) in timed.items():
        same = sum(a == b for a, b in zip(own, timed[_PEER][1], strict=True))
        speed = _QUERIES * _DOCUMENTS / seconds
        print(f"{name:44}{speed:6.0f} pairs/s, the same first document for {same} of {_QUERIES}")


if __name__ == "__main__":
    main()
