"""What /metrics shows. A label is a route's pattern, an outcome, a model or a source of drafts."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from engines.loading.model import LoadedModel
from engines.registry.registry import Registry
from engines.types import Advance

_FIRST_TOKEN_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_BETWEEN_TOKENS_SECONDS = (0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 1, 3)
_BY_SOURCE = "model", "source"


class Metrics:
    def __init__(self, models: Registry) -> None:
        self._registry = registry = CollectorRegistry()
        self._models = _Models(models)
        registry.register(self._models)
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"tokenmill_{name}", meaning, labels or ["model"], registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(
                f"tokenmill_{name}", meaning, ["model"], registry=registry, buckets=buckets
            )

        self.requests = counter("requests", "Requests that have ended", "route", "outcome")
        self.prompt_tokens = counter("prompt_tokens", "Tokens in prompts")
        self.cached_tokens = counter("cached_tokens", "Tokens of prompts that were reused")
        self.completion_tokens = counter("completion_tokens", "Tokens written")
        self.drafted_tokens = counter("drafted_tokens", "Guesses that were checked", *_BY_SOURCE)
        self.accepted_tokens = counter("accepted_tokens", "Guesses that were right", *_BY_SOURCE)
        self.first_token = histogram(
            "first_token_seconds", "From a request's arrival", _FIRST_TOKEN_SECONDS
        )
        self.between_tokens = histogram(
            "between_tokens_seconds",
            "From one step of a reply to its next",
            _BETWEEN_TOKENS_SECONDS,
        )

    def follow(self, models: Registry) -> None:
        self._models.models = models

    def advance(self, model: str, step: Advance, first_token: float | None) -> None:
        if step.pause is not None:
            self.between_tokens.labels(model).observe(step.pause)
        if first_token is not None:
            self.first_token.labels(model).observe(first_token)
        for counter, count in [
            (self.cached_tokens, step.cached),
            (self.completion_tokens, step.written),
        ]:
            if count > 0:
                counter.labels(model).inc(count)
        for source in set(step.drafted):
            accepted = step.drafted[: step.accepted].count(source)
            self.drafted_tokens.labels(model, source).inc(step.drafted.count(source))
            self.accepted_tokens.labels(model, source).inc(accepted)

    def families(self) -> list[Metric]:
        return list(self._registry.collect())

    def text(self) -> bytes:
        return generate_latest(self._registry)


class Joined(Collector):
    """The metrics of several replicas, told apart by a label, since each may start anew."""

    def __init__(self, own: Metrics, replicas: Mapping[str, Sequence[Metric]]) -> None:
        """`own` has counted the requests."""
        self._own, self._replicas = own, replicas

    def collect(self) -> Iterable[Metric]:
        count = GaugeMetricFamily("tokenmill_replicas", "Those that answer", len(self._replicas))
        joined = {family.name: family for family in (count, *self._own.requests.collect())}
        for replica, families in self._replicas.items():
            for family in families:
                empty = Metric(family.name, family.documentation, family.type)
                joined.setdefault(family.name, empty).samples += (
                    sample._replace(labels=sample.labels | {"replica": replica})
                    for sample in family.samples
                )
        return joined.values()


class _Models(Collector):
    def __init__(self, models: Registry) -> None:
        self.models = models

    def collect(self) -> Iterator[GaugeMetricFamily]:
        meanings = {
            "open_requests": "Requests that are using a model, or waiting for it",
            "running_sequences": "Slots in use",
            "queued_sequences": "Replies that wait for a slot or for memory",
            "cache_bytes": "The KV cache, as its budget counts it",
            "weights_bytes": "Estimated; 0 for a model that is not loaded",
        }
        gauges = [
            GaugeMetricFamily(f"tokenmill_{n}", m, labels=["model"]) for n, m in meanings.items()
        ]
        totals = {entry.spec.name: [0] * len(gauges) for entry in self.models.entries().values()}
        for instance in self.models.residents.active:  # Under the name that used it last.
            model, choice = instance.model, instance.choice
            values = (
                instance.leases,
                *(model.engine.occupancy if isinstance(model, LoadedModel) else (0, 0)),
                model.cache_bytes if model else 0,
                choice.sizing.footprint.weights if model and choice else 0,
            )
            earlier = totals.get(instance.spec.name, [0] * len(gauges))
            totals[instance.spec.name] = list(map(operator.add, earlier, values))
        for name, own in totals.items():
            for gauge, value in zip(gauges, own, strict=True):
                gauge.add_metric([name], value)
        yield from gauges
