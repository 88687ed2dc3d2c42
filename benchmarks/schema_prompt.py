"""Whether showing a model the schema helps it to fill the fields.

python -m benchmarks.schema_prompt
"""

import argparse
import json
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from functools import partial
from itertools import product
from typing import Any, Literal

from benchmarks.client import Client
from benchmarks.launch import launched
from benchmarks.workloads import CROWD
from server.config.load import load_config
from server.config.schema import DEFAULT_MODEL

Shown = bool | Literal["auto"]

_FACTS: dict[str, tuple[str, list[Any]]] = {
    "author": ("Who wrote the book", ["Mara Lind", "Tomas Oke", "Priya Rao", "Jon Weller"]),
    "borrower": ("Who borrowed it", ["Ines Costa", "Li Wen", "Sam Adler", "Noor Haddad"]),
    "title": ("The book's title", ["Salt Roads", "The Last Mill", "Winter Bees", "Low Tide"]),
    "days": ("How many days the loan lasts", [7, 14, 21, 30]),
    "shelf": ("The number of its shelf", [3, 12, 45, 88]),
}
_NOTE = '{borrower} took "{title}" by {author} from shelf {shelf}, for {days} days.'
_DATES = {"month first": "{0:%B} {0.day}, {0.year}", "day first": "{0.day} {0:%B} {0.year}"}
_DATE_TASKS = {
    "JSON asked for": "Record the due date as JSON:",
    "JSON not named": "Extract the due date:",
}


def fields_right(client: Client, seed: int, *, names: bool, plain: bool, shown: Shown) -> float:
    """`names`: the prompt lists the keys. `plain`: they need no descriptions."""
    rng = random.Random(seed)
    truth = {key: rng.choice(values) for key, (_, values) in _FACTS.items()}
    keys = {key: key if plain else f"field_{n}" for n, key in enumerate(_FACTS)}
    properties = {
        keys[key]: {"type": "string" if isinstance(truth[key], str) else "integer"}
        | ({} if plain else {"description": meaning})
        for key, (meaning, _) in _FACTS.items()
    }
    schema = {"properties": properties, "required": list(properties)}
    task = "Record this loan as JSON" + (f" with the keys {', '.join(properties)}" if names else "")
    record = _ask(client, f"{task}: {_NOTE.format(**truth)}", schema, shown)
    return sum(record.get(keys[key]) == value for key, value in truth.items()) / len(truth)


def date_right(
    client: Client, seed: int, *, demand: dict[str, str], task: str, written: str, shown: Shown
) -> float:
    rng = random.Random(seed)
    day = date(2020, 1, 1) + timedelta(rng.randrange(2000))
    who = rng.choice(_FACTS["borrower"][1])
    note = f"{who} must return the book on {written.format(day)}."
    schema = {"properties": {"due": {"type": "string", **demand}}, "required": ["due"]}
    record = _ask(client, f"{task} {note}", schema, shown)
    return record.get("due") == day.isoformat()


def _ask(client: Client, text: str, schema: dict[str, Any], shown: Shown) -> dict[str, Any]:
    body = {
        "model": client.model,
        "messages": [{"role": "user", "content": text}],
        "structured_outputs": {"json": {"type": "object", **schema, "additionalProperties": False}},
        "schema_in_prompt": shown,
        "temperature": 0,
        "max_tokens": 120,
    }
    [choice] = client.http.post("/v1/chat/completions", json=body).json()["choices"]
    return json.loads(choice["message"]["content"]) if choice["finish_reason"] == "stop" else {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--notes", type=int, default=24)
    arguments = parser.parse_args()
    [spec] = load_config([arguments.model]).models
    cases: dict[str, Callable[..., float]] = {
        "plain keys, named in the prompt": partial(fields_right, names=True, plain=True),
        "plain keys, not named": partial(fields_right, names=False, plain=True),
        "keys that need their descriptions": partial(fields_right, names=False, plain=False),
    }
    for demand in ({"format": "date"}, {"pattern": r"^\d{4}-\d{2}-\d{2}$"}):
        for (wording, task), (order, written) in product(_DATE_TASKS.items(), _DATES.items()):
            cases[f"{next(iter(demand))}, {order}, {wording}"] = partial(
                date_right, demand=demand, task=task, written=written
            )
    print(f"{'':40}{'hidden':>8}{'shown':>8}{'auto':>8}")
    with launched(spec) as server, ThreadPoolExecutor(CROWD) as pool:
        for label, case in cases.items():
            asks = (partial(case, server.client, shown=shown) for shown in (False, True, "auto"))
            rights = (sum(pool.map(ask, range(arguments.notes))) for ask in asks)
            print(f"{label:40}" + "".join(f"{n / arguments.notes:8.0%}" for n in rights))


if __name__ == "__main__":
    main()
