"""Seeded conversations as agents send them. Each word that must reach the model is unique."""

import json
from itertools import count
from random import Random

KEYWORDS = ["type", "description", "properties", "required", "nullable", "items", "enum"]


class Agent:
    def __init__(self, seed, *, is_plain=False):
        """A plain one sends nothing that a published template is known to mishandle."""
        self.rng, self.is_plain, self._numbers = Random(seed), is_plain, count(100)
        self.schema_words = []
        self.tools = [self._tool() for _ in range(self.rng.randint(1, 3))]

    def word(self, kind):
        return f"{kind}{next(self._numbers)}z"

    def requests(self):
        """Each has the messages of the one before it, a reply, and what came of that."""
        rng, messages = self.rng, []
        if rng.random() < 0.6:
            messages.append(self._said(rng.choice(["system", "developer"])))
            if not self.is_plain and rng.random() < 0.3:
                yield [*messages]
        for _ in range(rng.randint(1, 3)):
            messages += [self._said(role) for role in rng.choice(self._openings())]
            yield [*messages]
            for _ in range(rng.randint(0, 3)):
                messages += self._step()
                yield [*messages]
            if self.is_plain or rng.random() < 0.85:
                messages.append(self._answer())

    def _openings(self):
        return [["user"]] * 5 + [["system", "user"], ["user", "user"], ["user", "developer"]]

    def _said(self, role):
        return {"role": role, "content": f"{self.word(role)} <b> [1] 水"}

    def _answer(self):
        mention = "" if self.is_plain else self.rng.choice(["", " ends at </think> ", " <think> "])
        content = self.word("answer") + mention + self.word("answer")
        return {"role": "assistant", "content": content, "reasoning_content": self.word("thought")}

    def _step(self):
        rng, calls = self.rng, []
        for _ in range(rng.choice([1, 1, 2, 3])):
            name = rng.choice(self.tools)["function"]["name"]
            arguments = json.dumps({self.word("key"): self.word("value")})
            id_ = {"id": f"call_{next(self._numbers)}"} if rng.random() < 0.9 else {}
            calls.append({**id_, "function": {"name": name, "arguments": arguments}})
        reply = {"role": "assistant", "content": self.word("preamble") * (rng.random() < 0.3)}
        reply |= {"reasoning_content": self.word("thought"), "tool_calls": calls}
        results = [
            {"role": "tool", "tool_call_id": call.get("id"), "content": self.word("result")}
            for call in calls
        ]
        if all("id" in call for call in calls):
            rng.shuffle(results)
        reminder = f"<system-reminder>{self.word('note')}</system-reminder>"
        asides = [
            self._said("system"),
            self._said("developer"),
            {"role": "user", "content": reminder},
        ]
        return [
            reply,
            *results,
            *rng.sample(asides, 0 if self.is_plain else rng.choice([0, 0, 1, 2])),
        ]

    def _tool(self):
        function = {"name": self._shown("tool"), "description": self._shown("purpose")}
        return {"type": "function", "function": function | {"parameters": self._object(2)}}

    def _shown(self, kind):
        self.schema_words.append(word := self.word(kind))
        return word

    def _number(self):
        self.schema_words.append(str(number := 77000 + next(self._numbers)))
        return number

    def _object(self, depth):
        names = [self._shown("name") for _ in range(self.rng.randint(1, 3))]
        members = {name: self._argument(depth) for name in names}
        # Such a name is in any prompt, so its description stands for it.
        for name in self.rng.sample(KEYWORDS, 0 if self.is_plain else self.rng.randint(0, 1)):
            members[name] = {"type": "string", "description": self._shown("hint")}
        return {"type": "object", "properties": members, "required": names[:1]}

    def _argument(self, depth):
        rng = self.rng
        kinds = [
            lambda: {"type": "string", "description": self._shown("hint")},
            lambda: {"type": "string", "enum": [self._shown("option"), self._shown("option")]},
            lambda: {"type": "array", "items": {"type": "string"}},
            lambda: {"type": rng.choice(["integer", "boolean"])},
        ]
        odd = [
            lambda: {"type": ["string", "null"], "enum": [self._shown("option"), None]},
            lambda: {"type": "integer", "enum": [self._number(), self._number()]},
            lambda: {"type": "integer", "maximum": self._number()},
            lambda: {"oneOf": [{"const": self._shown("option")}, {"const": self._number()}]},
        ]
        nested = [
            lambda: self._object(depth - 1),
            lambda: {"type": ["array", "null"], "items": self._object(depth - 1)},
            lambda: {"anyOf": [self._object(depth - 1), {"type": rng.choice(["null", "string"])}]},
            lambda: {"type": "object", "additionalProperties": self._object(depth - 1)},
        ]
        return rng.choice(kinds if self.is_plain else kinds + odd + nested * bool(depth))()
