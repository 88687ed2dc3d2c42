"""A kind is a function that makes a few requests and checks them. A case is one run of it."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from random import Random

from tests.soak.client import Client, WrongReplyError, expect
from tests.soak.config import ADMIN_KEY, KEYS, ConfigFile

TOPICS = ["salt", "paper 水車", "clocks and canals", "comets " * 20, "bees 🌾", "old maps " * 9]
KINDS = {}
"""By name, each one's function and weight."""


def kind(weight, over=None):
    """With `over`, there is a kind for each of those arguments, and they share the weight."""

    def register(run):
        runs = {f"{run.__name__}:{own}": partial(run, own) for own in over or ()}
        runs = runs or {run.__name__: run}
        KINDS.update({name: (own, weight / len(runs)) for name, own in runs.items()})
        return run

    return register


@dataclass
class Shared:
    client: Client
    config: ConfigFile
    alone: dict = field(default_factory=lambda: defaultdict(dict))
    """By kind and variant, the reply of a server that had nothing else to do."""
    at_rest: list = field(default_factory=list)
    """Checks that must wait until the load pauses, each with its case."""


class Case:
    def __init__(self, shared, name, number, seed, variant=None):
        """It is given a `variant` when it runs alone."""
        self.shared, self.name, self.number = shared, name, number
        self.random, self._is_alone = Random(f"{seed} {number}"), variant is not None
        self.variant = variant if self._is_alone else self.random.randrange(len(TOPICS))
        self.topic = TOPICS[self.variant]
        self.key, self.other_key = self.random.sample(KEYS, 2)
        self.stream = self.random.random() < 0.5 and not self._is_alone

    def ask(self, method, route, body=None, **options):
        return self.shared.client.ask(method, route, body, **{"key": self.key} | options)

    def get(self, route, **options):
        return self.ask("GET", route, **options).json()

    def post(self, route, body=None, **options):
        return self.ask("POST", route, body, **options).json()

    def as_admin(self, route, body, method="POST", **options):
        return self.ask(method, route, body, key=ADMIN_KEY, **options)

    def expect_as_alone(self, reply):
        """Only `variant` and `topic` may have shaped it."""
        if self._is_alone:
            self.shared.alone[self.name][self.variant] = reply
        expect(reply, self.shared.alone[self.name][self.variant])


def eventually(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise WrongReplyError(f"gave up waiting for {what}")
        time.sleep(0.3)
    return result
