"""What one replica stores, the others find."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.live import CHAT, bearer, user, wait_until
from tests.ray.conftest import by_replica

# Each node runs in a folder of its own, so this is another on each.
UNSHARED = "data_dir: /proc/self/cwd/data"


def begin_batch(cluster, count):
    def line(n):
        body = {
            "model": "small",
            "messages": user(f"{n}?" * 20),
            "structured_outputs": {"choice": [str(n)]},
        }
        return json.dumps({"custom_id": str(n), "method": "POST", "url": CHAT, "body": body})

    content = "\n".join(map(line, range(count))).encode()
    file = cluster.client.files.create(file=("in.jsonl", content), purpose="batch")
    return cluster.client.batches.create(
        input_file_id=file.id, endpoint=CHAT, completion_window="24h"
    )


def results_of(cluster, batch):
    output = wait_until(lambda: cluster.client.batches.retrieve(batch.id).output_file_id)
    lines = map(json.loads, cluster.client.files.content(output).text.splitlines())
    return sorted(
        (own["custom_id"], own["response"]["body"]["choices"][0]["message"]["content"])
        for own in lines
    )


def replicas_for(cluster, ask):
    """The answers to eight at once, and how many replicas gave them."""
    before = by_replica(cluster, "completion_tokens_total")
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, range(8)))
    return answers, len(by_replica(cluster, "completion_tokens_total") - before)


@pytest.mark.parametrize(("config", "able"), [("", 2), (UNSHARED, 1)])
def test_responses_files_and_batches_work_whichever_replica_is_asked(deploy, config, able):
    def converse(n):
        asked = {"model": "small", "max_output_tokens": 8, "temperature": 0}
        first = client.responses.create(input=f"Tell me about {n}.", **asked)
        with client.responses.stream(
            input="More.", previous_response_id=first.id, **asked
        ) as stream:
            second = list(stream)[-1].response
        assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens
        assert client.responses.retrieve(second.id).output_text == second.output_text
        return first.id

    def read_file(n):
        parts = [{"type": "text", "text": f"{n}"}, {"type": "file", "file": {"file_id": file.id}}]
        return cluster.chat(parts).usage.prompt_tokens

    cluster = deploy(2, config)
    client = cluster.client
    ids, replicas = replicas_for(cluster, converse)
    assert replicas == able
    assert (
        cluster.http.get(f"/v1/responses/{ids[0]}", headers=bearer("sk-other")).status_code == 404
    )
    file = client.files.create(file=("note.txt", b"salt " * 100), purpose="user_data")
    sizes, replicas = replicas_for(cluster, read_file)
    assert (min(sizes) > 100, replicas) == (True, able)
    assert replicas_for(cluster, lambda n: cluster.text(f"Story {n}."))[1] == 2
    assert results_of(cluster, begin_batch(cluster, 5)) == [(n, n) for n in "01234"]
