"""How much of their prompts agents find cached: `python -m benchmarks.agents URL#MODEL`.

They share a system prompt, and each turn adds the last reply and a tool's output. They pause
unevenly, as tools do, or even a random router would keep them in step.
"""

import argparse
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pydoc_data.topics import topics
from typing import NamedTuple

from benchmarks.client import Client

_WORDS = " ".join(topics[name] for name in sorted(topics)).split()
_SYSTEM_WORDS, _TURN_WORDS, _REPLY_TOKENS, _LONGEST_PAUSE = 200, 80, 12, 0.5


class Reuse(NamedTuple):
    prompt_tokens: int
    cached_tokens: int
    seconds: float

    @property
    def share(self) -> float:
        return self.cached_tokens / self.prompt_tokens


def reuse(client: Client, agents: int = 8, turns: int = 10, seed: int = 0) -> Reuse:
    def text(chance: random.Random, words: int) -> str:
        start = chance.randrange(len(_WORDS) - words)
        return " ".join(_WORDS[start : start + words])

    def converse(agent: int) -> list[tuple[int, int]]:
        chance, counts = random.Random(f"{seed} {agent}"), []
        messages = [{"role": "system", "content": system}]
        for _ in range(turns):
            time.sleep(chance.uniform(0, _LONGEST_PAUSE))
            messages.append({"role": "user", "content": text(chance, _TURN_WORDS)})
            body = {"messages": messages, "max_tokens": _REPLY_TOKENS, "temperature": 0}
            posted = client.http.post("/v1/chat/completions", json=body | {"model": client.model})
            usage = (reply := posted.raise_for_status().json())["usage"]
            counts.append((usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]))
            said = reply["choices"][0]["message"]["content"]
            messages.append({"role": "assistant", "content": said})
        return counts

    system, started = text(random.Random(seed), _SYSTEM_WORDS), time.perf_counter()
    with ThreadPoolExecutor(agents) as pool:
        prompt, cached = zip(
            *(c for own in pool.map(converse, range(agents)) for c in own), strict=True
        )
    return Reuse(sum(prompt), sum(cached), time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", metavar="URL#MODEL")
    parser.add_argument("--seed", type=int, default=0, help="Another gives unseen prompts.")
    arguments = parser.parse_args()
    found = reuse(Client.at(arguments.server), seed=arguments.seed)
    read = found.prompt_tokens - found.cached_tokens
    print(f"{found.share:.1%} of {found.prompt_tokens:,} prompt tokens were cached.")
    print(f"{read:,} were read. It took {found.seconds:.1f} s.")


if __name__ == "__main__":
    main()
