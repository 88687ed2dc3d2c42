"""What the server holds at rest, and what its metrics and its log say against it."""

import re
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import psutil
from prometheus_client.parser import text_string_to_metric_families

from engines.system.threads import IDLE_SECONDS
from server.dialects import DIALECTS
from tests.soak.config import ADMIN_KEY

_BUSY = ("open_requests", "running_sequences", "queued_sequences")
_PARAMETER = re.compile(r"\{.*?\}")
TOLERANCE = 0.05


class Usage(NamedTuple):
    """Of the server and its worker processes."""

    megabytes: float
    threads: int
    descriptors: int
    processes: int

    def __str__(self):
        held = f"{self.megabytes:.1f} MB, {self.threads} threads, {self.descriptors} descriptors"
        return f"{held} in {self.processes} processes"


def usage_of(pid):
    server = psutil.Process(pid)
    family = [server, *server.children(recursive=True)]
    return Usage(
        sum(map(_memory_of, family)) / 1e6,
        sum(own.num_threads() for own in family),
        sum(own.num_fds() if psutil.POSIX else own.num_handles() for own in family),
        len(family),
    )


def settled_usage_of(pid):
    """The sweep of stored data wakes a few threads each minute. It cannot meet both looks."""
    first = usage_of(pid)
    time.sleep(2 * IDLE_SECONDS + 1)
    return min(first, usage_of(pid), key=lambda usage: usage.threads)


def _memory_of(process):
    """Without libraries' pages: the system drops those at will, which could hide a leak."""
    if not psutil.LINUX:
        return process.memory_info().rss
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * sum(map(int, re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s*(\d+)", status)))


def drift(first, last):
    for name in ("megabytes", "threads"):
        if abs(change := getattr(last, name) / getattr(first, name) - 1) > TOLERANCE:
            yield f"{name} changed by {change:+.1%} after the first tenth"


class Metrics:
    def __init__(self, client):
        text = client.ask("GET", "/metrics", key=ADMIN_KEY).content.decode()
        self._samples = [s for own in text_string_to_metric_families(text) for s in own.samples]

    def by(self, name, *labels):
        totals = Counter()
        for sample in self._samples:
            if sample.name == f"tokenmill_{name}":
                totals[" ".join(sample.labels[label] for label in labels)] += int(sample.value)
        return +totals

    def busy(self):
        return {name: dict(own) for name in _BUSY if (own := self.by(name, "model"))}

    def failures(self):
        for labels, count in self.by("requests_total", "outcome", "route").items():
            if labels.startswith("failed"):
                yield f"the metrics have {count} {labels}"


def never_asked(metrics, client):
    """The metrics know only routes, so the client's count tells methods and dialects apart."""
    counted = {_PARAMETER.sub("{}", own) for own in metrics.by("requests_total", "route")}
    answered = {
        (next(d for d in DIALECTS if d.claims(method, route, dict(headers))), method, route)
        for method, route, headers in client.answered
    }
    for dialect in DIALECTS:
        for operation in dialect.operations:
            route = _PARAMETER.sub("{}", operation.path)
            if route not in counted or (dialect, operation.method, route) not in answered:
                yield f"{dialect.name}'s {operation.method} {operation.path} was never answered"


def faults_in_log(log):
    if count := log.count("Traceback (most recent call last)"):
        start = max(0, log.index("Traceback") - 300)
        yield f"the log has {count} tracebacks, first:\n{log[start : start + 4000]}"
    # Also those of clients that had left.
    if lines := re.findall(r".* status=5\d\d .*", log):
        yield f"the log has {len(lines)} replies with a 5xx, first: {lines[0]}"
