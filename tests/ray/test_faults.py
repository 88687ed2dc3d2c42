"""Replicas that are killed."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.live import CHAT, events_of, user, wait_until
from tests.ray.conftest import by_replica
from tests.ray.test_data import UNSHARED, begin_batch, results_of

TOKENS = 400
LONG = {"max_tokens": TOKENS, "min_tokens": TOKENS, "temperature": 0}


def processes():
    ours = psutil.Process().children(recursive=True)
    alive = (p for p in ours if p.status() != psutil.STATUS_ZOMBIE)
    return [p for p in alive if "ServeReplica:default:Tokenmill" in "".join(p.cmdline())]


@pytest.fixture
def cluster(cluster):
    yield cluster
    wait_until(lambda: cluster.metric("replicas") == 2)


def test_only_the_streams_of_a_killed_replica_fail_and_they_say_why(cluster):
    def begin(stream, count):
        """Each replica gets half."""
        body = {"model": "small", "stream": stream, **LONG}
        before = cluster.metric("running_sequences")
        asked = [body | {"messages": user(f"Tell story {stream} {n}.")} for n in range(count)]
        begun = [pool.submit(cluster.http.post, CHAT, json=own, timeout=600) for own in asked]
        wait_until(lambda: cluster.metric("running_sequences") == before + count)
        return begun

    with ThreadPoolExecutor(8) as pool:
        streams, plain = begin(True, 4), begin(False, 4)
        assert list(by_replica(cluster, "running_sequences").values()) == [4, 4]
        processes()[0].kill()
        assert [cluster.post().status_code for _ in range(5)] == [200] * 5
    assert [own.result().json()["usage"]["completion_tokens"] for own in plain] == [TOKENS] * 4
    lasts = [events_of(own.result())[-1] for own in streams]
    ends = [
        own["error"]["code"] if "error" in own else own["choices"][0]["finish_reason"]
        for own in lasts
    ]
    assert sorted(ends) == ["length"] * 2 + ["replica_failed"] * 2


def test_a_batch_outlives_every_replica_and_repeats_no_line(cluster):
    batch = begin_batch(cluster, 100)
    wait_until(lambda: cluster.client.batches.retrieve(batch.id).request_counts.completed)
    for process in processes():
        process.kill()
    wait_until(lambda: cluster.http.get("/ready").status_code == 503, seconds=30)
    assert cluster.http.get("/health").status_code == 200
    assert results_of(cluster, batch) == sorted((str(n), str(n)) for n in range(100))


def test_while_no_replica_has_the_data_callers_can_read_it_and_are_told_to_come_back(deploy):
    def follow():
        return cluster.http.post("/v1/responses", json=asked | {"previous_response_id": first.id})

    cluster, asked = deploy(2, UNSHARED), {"model": "small", "input": "Hi.", "max_output_tokens": 2}
    first = cluster.client.responses.create(**asked)
    [on_the_head] = [own for own in processes() if own.cwd().endswith("head")]
    on_the_head.kill()
    assert follow().status_code == 503
    unstored = cluster.http.post("/v1/responses", json=asked)
    assert unstored.headers["x-tokenmill-ignored-fields"] == "store"
    assert cluster.client.responses.retrieve(first.id).output_text == first.output_text
    wait_until(lambda: follow().status_code == 200)
