"""Conversations find their prefixes."""

from benchmarks.agents import reuse
from benchmarks.client import Client
from tests.live import bearer, user, wait_until
from tests.ray.conftest import ENDLESS, by_replica


def agents(cluster):
    client = Client(cluster.url, "small")
    client.http.headers.update(bearer("sk-ray"))
    print(found := reuse(client))
    return found.share


def test_two_replicas_reuse_nearly_what_one_does_and_share_the_work(deploy):
    before = by_replica(cluster := deploy(2), "prompt_tokens_total")
    together = agents(cluster)
    least, most = sorted((by_replica(cluster, "prompt_tokens_total") - before).values())
    assert most < 2 * least
    assert together > 0.97 * agents(deploy(1))


def test_a_conversation_spills_over_only_once_its_replica_is_full(deploy):
    cluster, messages, streams, running = deploy(2, "max_sequences: 2"), [], [], []
    for count in range(1, 5):
        messages += [*user("Go on."), {"role": "assistant", "content": "Yes."}]
        streams.append(cluster.chat(messages=messages[:-1], stream=True, **ENDLESS))
        wait_until(lambda count=count: cluster.metric("running_sequences") == count, seconds=30)
        running.append(sorted(by_replica(cluster, "running_sequences").values()))
    for stream in streams:
        stream.close()
    assert running == [[0, 1], [0, 2], [1, 2], [2, 2]]
