"""How much sooner a model writes with a draft model. The two servers take turns.

python -m benchmarks.drafts HuggingFaceTB/SmolLM2-1.7B-Instruct HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse
import json
from random import getrandbits

from benchmarks.launch import launched
from benchmarks.neighbours import steal_meter
from server.config.load import load_config

_QUESTIONS = {
    "code": [
        "Write a Python class for a bank account, with deposits, withdrawals and a history.",
        "Write a JavaScript function that groups an array of objects by a key.",
        "Write a C function that reverses a linked list, with a main that tests it.",
    ],
    "JSON": [
        "Give a JSON array of five planets, each with its name, radius and number of moons.",
        "Write a JSON object for a recipe, with its ingredients and steps.",
        "Write a package.json for a small web server.",
    ],
    "prose": [
        "Write a long essay on lighthouses.",
        "Tell a story about a girl who mends clocks.",
        "Explain to a child why the sea is salty.",
    ],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("draft")
    parser.add_argument("--tokens", type=int, default=96)
    parser.add_argument("--temperature", type=float, default=0.7)
    arguments = parser.parse_args()
    [spec] = load_config([arguments.model]).models
    config = json.dumps({"models": {spec.name: {"draft": arguments.draft}}})
    options = {"max_tokens": arguments.tokens, "temperature": arguments.temperature}
    with launched(spec, config) as drafted, launched(spec) as plain:
        for kind, questions in _QUESTIONS.items():
            stolen = steal_meter()
            seeds = {question: getrandbits(31) for question in questions}
            pairs = [
                [s.client.ask(question, **options, seed=seed) for s in (drafted, plain)]
                for question, seed in seeds.items()
            ]
            assert all(first.text == second.text for first, second in pairs)
            speeds = [
                sum(t.completion_tokens - 1 for t in own)
                / sum((t.completion_tokens - 1) / t.writing_speed for t in own)
                for own in zip(*pairs, strict=True)
            ]
            figures = f"{speeds[0]:.1f} / {speeds[1]:.1f} tokens/s, {speeds[0] / speeds[1]:.2f}"
            print(f"{kind:6}{figures}, {stolen()}", flush=True)


if __name__ == "__main__":
    main()
