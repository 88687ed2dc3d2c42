"""Whether showing a model the schema helps it to fill the fields.

python -m benchmarks.schema_prompt
"""

import argparse
import json
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from benchmarks.client import Client
from benchmarks.launch import launched
from benchmarks.workloads import CROWD
from server.config.load import load_config
from server.config.schema import DEFAULT_MODEL

_FACTS: dict[str, tuple[str, list[Any]]] = {
    "author": ("Who wrote the book", ["Mara Lind", "Tomas Oke", "Priya Rao", "Jon Weller"]),
    "borrower": ("Who borrowed it", ["Ines Costa", "Li Wen", "Sam Adler", "Noor Haddad"]),
    "title": ("The book's title", ["Salt Roads", "The Last Mill", "Winter Bees", "Low Tide"]),
    "days": ("How many days the loan lasts", [7, 14, 21, 30]),
    "shelf": ("The number of its shelf", [3, 12, 45, 88]),
}
_NOTE = '{borrower} took "{title}" by {author} from shelf {shelf}, for {days} days.'


def fields_right(client: Client, seed: int, *, names: bool, plain: bool, shown: bool) -> float:
    """`names`: the prompt lists the keys. `plain`: they need no descriptions."""
    rng = random.Random(seed)
    truth = {key: rng.choice(values) for key, (_, values) in _FACTS.items()}
    keys = {key: key if plain else f"field_{n}" for n, key in enumerate(_FACTS)}
    properties = {
        keys[key]: {"type": "string" if isinstance(truth[key], str) else "integer"}
        | ({} if plain else {"description": meaning})
        for key, (meaning, _) in _FACTS.items()
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    task = "Record this loan as JSON" + (f" with the keys {', '.join(properties)}" if names else "")
    body = {
        "model": client.model,
        "messages": [{"role": "user", "content": f"{task}: {_NOTE.format(**truth)}"}],
        "structured_outputs": {"json": schema | {"additionalProperties": False}},
        "schema_in_prompt": shown,
        "temperature": 0,
        "max_tokens": 120,
    }
    [choice] = client.http.post("/v1/chat/completions", json=body).json()["choices"]
    record = json.loads(choice["message"]["content"]) if choice["finish_reason"] == "stop" else {}
    return sum(record.get(keys[key]) == value for key, value in truth.items()) / len(truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--notes", type=int, default=24)
    arguments = parser.parse_args()
    [spec] = load_config([arguments.model]).models
    cases = {
        "plain keys, named in the prompt": (True, True),
        "plain keys, not named": (False, True),
        "keys that need their descriptions": (False, False),
    }
    with launched(spec) as server, ThreadPoolExecutor(CROWD) as pool:
        for label, (names, plain) in cases.items():
            for shown in (False, True):
                ask = partial(fields_right, server.client, names=names, plain=plain, shown=shown)
                share = sum(pool.map(ask, range(arguments.notes))) / arguments.notes
                print(f"{label:36}{'shown' if shown else 'hidden':8}{share:6.0%}", flush=True)


if __name__ == "__main__":
    main()
