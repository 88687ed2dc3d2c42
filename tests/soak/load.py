"""Runs the cases: first each alone, and then many at once."""

import itertools
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from random import Random

from tests.soak import state
from tests.soak.case import KINDS, TOPICS, Case, eventually
from tests.soak.client import WrongReplyError, expect
from tests.soak.config import MODELS
from tests.soak.kinds.admin import load

_PROBE_SECONDS = 0.1
_IDLE_THREAD_SECONDS = 10.5  # anyio's time, and more than that of the server's own pools.
# A request for each model, since some start their threads only then.
_WAKING = [
    *("plain:/v1/chat/completions", "new_image:/v1/chat/completions", "embed_one", "transcribe"),
    *("rerank:/rerank", "speak:pcm", "other_model:swapped", "schema_on:edited"),
    *("schema_on:onnx", "schema_on:torch"),
]


class Load:
    def __init__(self, shared, names, seed):
        self._shared, self._names, self._seed = shared, names, seed
        self._weights = [*itertools.accumulate(KINDS[name][1] for name in names)]
        self._numbers = itertools.count(len(TOPICS))
        self.faults = defaultdict(list)
        """By kind."""
        self.health_seconds = []

    def run_alone(self):
        """Each kind once, and in every variant if its replies are compared."""
        self._load_models()
        for name in dict.fromkeys([*self._names, *_WAKING]):
            self._run(name, next(self._numbers), variant=0)
            if replies := self._shared.alone.get(name):
                for variant in range(1, len(TOPICS)):
                    self._run(name, next(self._numbers), variant)
                if all(reply == replies[0] for reply in replies.values()):
                    self.faults[name].append(f"every variant gives {replies[0]!r:.200}")

    def run_until(self, sent, clients):
        is_over = threading.Event()

        def client():
            while self._shared.client.sent < sent and not is_over.is_set():
                number = next(self._numbers)
                random = Random(f"kind {self._seed} {number}")
                self._run(random.choices(self._names, cum_weights=self._weights)[0], number)

        with ThreadPoolExecutor(clients + 1) as pool:
            probing = pool.submit(self._probe, is_over)
            try:
                for running in [pool.submit(client) for _ in range(clients)]:
                    running.result()
            finally:
                is_over.set()
            probing.result()

    def come_to_rest(self):
        """With every model loaded, and nothing under way."""
        while self._shared.at_rest:
            case, check = self._shared.at_rest.pop(0)
            with self._noting(case.name, case.number):
                check()
        self._load_models()
        for name in _WAKING:
            self._run(name, next(self._numbers))
        with suppress(WrongReplyError):
            eventually(lambda: not state.Metrics(self._shared.client).busy(), "rest", seconds=10)
        with self._noting("at rest", "all"):
            expect(state.Metrics(self._shared.client).busy(), {})
            slots = self._case("slots", 0).get("/slots")
            expect({slot["state"] for slot in slots}, {"idle"})

    def wait_for_idle_threads(self):
        time.sleep(_IDLE_THREAD_SECONDS)
        # anyio, which reads the page's files, ends its idle threads only when it is next used.
        self._run("page_file", next(self._numbers))
        time.sleep(0.5)

    def _load_models(self):
        for model in MODELS:
            load(self._case("load", 0), model)

    def _case(self, name, number, variant=None):
        return Case(self._shared, name, number, self._seed, variant)

    def _run(self, name, number, variant=None):
        with self._noting(name, number):
            KINDS[name][0](self._case(name, number, variant))

    @contextmanager
    def _noting(self, name, number):
        try:
            yield
        except ConnectionRefusedError:  # The server is gone.
            raise
        except Exception as error:
            self.faults[name].append(f"case {number}: {error!r:.700}")

    def _probe(self, is_over):
        """These are not counted as requests."""
        with closing(self._shared.client.connect()) as connection, self._noting("/health", "any"):
            while not is_over.wait(_PROBE_SECONDS):
                started = time.perf_counter()
                connection.request("GET", "/health")
                expect(connection.getresponse().read(), b'{"status":"ok"}')
                self.health_seconds.append(time.perf_counter() - started)
