"""Real replies under schemas of a JSONSchemaBench file, judged by the jsonschema package.

python -m benchmarks.schema_replies FILE.jsonl.gz
"""

import argparse
import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema

from benchmarks.client import Client
from benchmarks.launch import launched
from benchmarks.schemas import Case, read_cases
from benchmarks.workloads import CROWD
from constraints.errors import ConstraintError
from constraints.schema.plan import plan_schema
from constraints.schema.read import in_its_draft
from constraints.workers import Workers
from server.config.load import load_config


def draw(cases: list[Case], each: int, seed: int) -> dict[str, list[Case]]:
    random.Random(seed).shuffle(cases)
    halves: dict[str, list[Case]] = {"mask alone": [], "validator": []}
    workers = Workers()
    for case in cases:
        try:
            needs_validator = workers.run(plan_schema, case["schema"]).holds
        except ConstraintError:
            continue
        half = halves["validator" if needs_validator else "mask alone"]
        half += [case] * (len(half) < each)
        if all(len(half) == each for half in halves.values()):
            break
    return halves


def outcome(client: Client, case: Case, options: dict[str, object]) -> tuple[str, str]:
    body = {
        "model": client.model,
        "messages": [{"role": "user", "content": "Write a short example, as JSON."}],
        "structured_outputs": {"json": case["schema"]},
        "schema_in_prompt": False,
    }
    reply = client.http.post("/v1/chat/completions", json=body | options).json()
    if error := reply.get("error"):
        return "out of retries" if error["code"] == "retries_exhausted" else "error", error[
            "message"
        ]
    [choice] = reply["choices"]
    if choice["finish_reason"] == "length":
        return "out of tokens", ""
    schema, text = in_its_draft(case["schema"]), choice["message"]["content"]
    judge = jsonschema.validators.validator_for(schema)
    for fault in judge(schema, format_checker=judge.FORMAT_CHECKER).iter_errors(json.loads(text)):
        return "invalid", fault.message
    return "valid", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--each", type=int, default=100, help="schemas in each half")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--max-tokens", type=int, default=512)
    arguments = parser.parse_args()
    options = {key: getattr(arguments, key) for key in ("seed", "temperature", "max_tokens")}
    halves = draw(list(read_cases(arguments.file)), arguments.each, arguments.seed)
    [spec] = load_config([arguments.model]).models
    with launched(spec) as server, ThreadPoolExecutor(CROWD) as pool:
        for name, cases in halves.items():
            outcomes = list(pool.map(lambda case: outcome(server.client, case, options), cases))
            for case, (kind, problem) in zip(cases, outcomes, strict=True):
                if problem:
                    print(f"{case['name']}: {kind}: {problem[:300]}")
            print(f"{name}: {dict(Counter(kind for kind, _ in outcomes))}", flush=True)


if __name__ == "__main__":
    main()
