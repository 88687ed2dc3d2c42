"""Runs a JSONSchemaBench file through the server's constraint path, with no model.

python -m benchmarks.schemas FILE.jsonl.gz [--failures]
"""

import argparse
import gzip
import json
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import quantiles
from typing import Any

from benchmarks.key_order import KeyOrder
from constraints.compiler import Compiler
from constraints.errors import ConstraintError, RetriesExhaustedError
from constraints.schema.plan import plan_schema
from constraints.specs import Output
from constraints.types import Constraint
from engines.loading.sources import locate
from server.config.schema import DEFAULT_MODEL
from tokenizers_ext.tokenizer import Tokenizer

Case = dict[str, Any]


def read_cases(path: Path) -> Iterator[Case]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
        yield from map(json.loads, lines)


@dataclass
class Judge:
    tokenizer: Tokenizer
    compiler: Compiler
    compile_seconds: list[float] = field(default_factory=list)
    token_seconds: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, model: str) -> "Judge":
        tokenizer = Tokenizer.load(locate(model).folder)
        assert tokenizer.eos_id is not None
        compiler = Compiler(tokenizer, len(tokenizer.token_bytes), [tokenizer.eos_id])
        compiler.compile(Output("json", {}))  # Starts the worker.
        return cls(tokenizer, compiler)

    def verdict(self, case: Case) -> tuple[str, str]:
        """An outcome, and what went wrong."""
        started = time.perf_counter()
        try:
            form = self.compiler.compile(Output("json", case["schema"]))
        except ConstraintError as error:
            return "refused", str(error)
        self.compile_seconds.append(time.perf_counter() - started)
        assert form.constraint
        order = KeyOrder(plan_schema(case["schema"]).masked)
        problems = {}
        for test in case.get("tests") or ():
            text = json.dumps(order.apply(test["data"]), ensure_ascii=False)
            rejection = self._rejection(form.constraint.fork(), text, test["valid"])
            if test["valid"] and rejection:
                problems["a valid instance rejected"] = rejection
            elif not test["valid"] and not rejection:
                problems["an invalid instance accepted"] = text
        if problems:
            return max(problems.items())
        how = "with the validator" if form.may_take_back else "by the mask alone"
        return f"passed {how}" + ("" if case.get("tests") else ", without instances"), ""

    def _rejection(self, constraint: Constraint, text: str, is_valid: bool) -> str | None:
        tokens = self.compiler.pieces.trie.tokenize_bytes(text.encode(errors="replace"))
        for count, token in enumerate([*tokens, *self.compiler.pieces.end_ids], 1):
            started = time.perf_counter()
            try:
                mask = constraint.mask()
                if (mask is not None and not mask[token]) or constraint.advance(token):
                    return self.tokenizer.decode(tokens[:count])[-100:]
            except RetriesExhaustedError as error:
                return str(error)
            except ConstraintError as error:
                # A server would have sent this text already, so it does not count as rejected.
                return str(error) if is_valid else None
            if is_valid:
                self.token_seconds.append(time.perf_counter() - started)
            if constraint.done and count >= len(tokens):
                break
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="whose tokenizer to use")
    parser.add_argument("--failures", action="store_true", help="name each")
    arguments = parser.parse_args()
    judge, outcomes = Judge.of(arguments.model), Counter[str]()
    for case in read_cases(arguments.file):
        outcome, problem = judge.verdict(case)
        outcomes[outcome] += 1
        if problem and arguments.failures:
            print(f"{case['name']}: {outcome}: {problem[:300]!r}", flush=True)
    for outcome, count in sorted(outcomes.items()):
        print(f"{outcome:50}{count:6}{count / outcomes.total():8.1%}")
    for name, seconds in [("compile", judge.compile_seconds), ("token", judge.token_seconds)]:
        cuts = [cut * 1e3 for cut in quantiles(seconds, n=100)]
        print(f"{name}: median {cuts[49]:.3f} ms, p90 {cuts[89]:.3f}, p99 {cuts[98]:.3f}")


if __name__ == "__main__":
    main()
