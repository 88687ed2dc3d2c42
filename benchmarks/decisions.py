"""Decisions: their accuracy beside labels written under a schema, their exactness, and their cost.

python -m benchmarks.decisions MODEL RECORDS.csv "What is the topic of this article?"

The records have the columns `text` and `label`. With --exact N, the first N are also scored by
transformers in fp32, which this then needs.
"""

import argparse
import csv
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.client import Client
from benchmarks.launch import launched
from benchmarks.prose import topics
from benchmarks.rounds import in_turns
from engines.prompts.questions import Option, Question, conversation_of, pose
from server.client.bodies import choice_request, held_to, user_message
from server.client.local import LocalClient
from server.config.load import load_config
from server.config.specs import Config
from server.core.validation import Json

_CLIENTS, _TOKENS, _ROUNDS = 8, 1000, 3
_SUBJECTS = "loops errors classes strings numbers imports scopes operators names calls"


def _post(client: Client, path: str, body: Json) -> Json:
    return dict(client.http.post(path, json=body).raise_for_status().json())


def _decided(client: Client, labels: Sequence[str], question: str, text: str) -> list[float]:
    body = choice_request(text, dict.fromkeys(labels), question)
    [answer] = _post(client, "/v1/decisions", body)["answers"]
    return [own["probability"] for own in answer["probabilities"]]


def _written(client: Client, labels: Sequence[str], question: str, text: str) -> str:
    """Greedily, from the same words."""
    schema = {"properties": {"label": {"enum": labels}}, "required": ["label"], "type": "object"}
    asked = f"{text}\n\nQuestion:\n{question}\nOptions: {json.dumps(labels)[1:-1]}"
    body = {"messages": [user_message(asked)], "temperature": 0}
    body |= held_to(schema | {"additionalProperties": False})
    [choice] = _post(client, "/v1/chat/completions", body)["choices"]
    return str(json.loads(choice["message"]["content"])["label"])


def _in_fp32(
    config: Config, labels: Sequence[str], asked: str, texts: Sequence[str]
) -> list[list[float]]:
    """With no branch left out."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(config.models[0].source, dtype=torch.float32)
    with LocalClient(config) as client:
        own = client.text()
    question, found = Question("", "choice", [asked], list(map(Option, labels))), []
    for text in texts:
        shares = np.zeros(len(labels))
        for listing in question.listings():
            posed = pose(conversation_of([text], "input"), question, listing, own)
            odds: dict[tuple[int, ...], torch.Tensor] = {}
            for path, index in posed.answers.items():
                share = 1.0
                for at, token in enumerate(path):
                    allowed = list(
                        {other[at] for other in posed.answers if other[:at] == path[:at]}
                    )
                    if allowed[1:]:
                        if path[:at] not in odds:
                            with torch.inference_mode():
                                logits = model(torch.tensor([posed.prompt.ids + path[:at]])).logits
                            odds[path[:at]] = logits[0, -1].double().softmax(0)
                        share *= (odds[path[:at]][token] / odds[path[:at]][allowed].sum()).item()
                shares[index] += share
        found.append((shares / shares.sum()).tolist())
    return found


def _time_questions(client: Client) -> None:
    prose, numbers = " ".join(p for topic in topics() for p in topic), count()
    tokens = _post(client, "/tokenize", {"prompt": prose[: 10 * _TOKENS]})["tokens"][:_TOKENS]
    text = _post(client, "/detokenize", {"tokens": tokens})["prompt"]
    kinds = {
        "predicate": ("Does the text discuss {}?", {}),
        "choice": (
            "How much does it say about {}?",
            {"choices": [{"value": v} for v in ("nothing", "a little", "a lot")]},
        ),
    }

    def ask(kind: str, many: int) -> None:
        words, more = kinds[kind]
        own = [{"type": kind, "instructions": words.format(s), **more} for s in _SUBJECTS.split()]
        _post(
            client, "/v1/decisions", {"input": f"{next(numbers)} {text}", "questions": own[:many]}
        )

    for kind in kinds:
        timed = in_turns({str(many): partial(ask, kind, many) for many in (1, 10)}, _ROUNDS)
        one, ten = (seconds for seconds, _ in timed.values())
        print(f"{kind}: one question {one:.2f} s, ten {ten:.2f} s, {ten / one:.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("records", type=Path)
    parser.add_argument("question")
    parser.add_argument("--exact", type=int, default=0, metavar="N")
    parser.add_argument("--time", action="store_true", help="one question against ten")
    arguments = parser.parse_args()
    with arguments.records.open(encoding="utf-8", newline="") as file:
        texts, truth = zip(*((r["text"], r["label"]) for r in csv.DictReader(file)), strict=True)
    labels, config = sorted(set(truth)), load_config([arguments.model])
    with launched(config.models[0]) as launch, ThreadPoolExecutor(_CLIENTS) as pool:
        given = launch.client, labels, arguments.question
        shares = np.array([*pool.map(partial(_decided, *given), texts)])
        written = np.equal([*pool.map(partial(_written, *given), texts)], truth)
        right = np.equal(np.take(labels, shares.argmax(1)), truth)
        less, more = np.array_split(right[shares.max(1).argsort()], 2)
        print(
            f"{len(texts)} records, right: {right.mean():.1%} decided, {written.mean():.1%} written"
        )
        print(f"the more confident half {more.mean():.1%}, the other {less.mean():.1%}", flush=True)
        if arguments.time:
            _time_questions(launch.client)
    if arguments.exact:
        exact = _in_fp32(config, labels, arguments.question, texts[: arguments.exact])
        gaps = abs(shares[: arguments.exact] - exact).max(1)
        print(f"from fp32: {gaps.mean():.4f} on average, at most {gaps.max():.4f}")


if __name__ == "__main__":
    main()
