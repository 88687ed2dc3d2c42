"""Two replicas on a cluster of one machine. `make test-ray` installs Ray and runs this."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import openai
import psutil
import pytest
from huggingface_hub.constants import HF_HOME

from tests.live import SMOL, Server, wait_until

CONFIG = f"""
api_keys: [sk-ray]
threads: 1
cache_dir: converted
models:
  small: {SMOL}
"""
ENDLESS = {"max_tokens": 8000, "logit_bias": {"500": 100}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "config.yaml").write_text(CONFIG)
    # Without this file Ray asks the clouds' metadata addresses where it is, usage stats or not.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Loopback only, on any system.
        import ray
        from ray import serve

        from server.ray import Arguments, build

        ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8)
        try:
            serve.start(http_options={"host": "127.0.0.1", "port": port})
            serve.run(build(Arguments(config=str(home / "config.yaml"), replicas=2)))
            server = Server(None, None)
            server.connect("sk-ray", port)
            yield server
        finally:
            serve.shutdown()
            ray.shutdown()


def test_building_the_app_silences_the_cluster_that_is_started_next(tmp_path):
    """It starts none."""
    program = (
        "import os, pathlib; from server.ray import Arguments, build; build(Arguments());"
        "print(os.environ['RAY_USAGE_STATS_ENABLED'], *pathlib.Path.home().glob('ray_*'))"
    )
    environment = {"HOME": str(tmp_path), "TOKENMILL_CONFIG": os.devnull}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.split() == ["0", str(tmp_path / "ray_bootstrap_config.yaml")]


def replicas():
    ours = psutil.Process().children(recursive=True)
    alive = (p for p in ours if p.status() != psutil.STATUS_ZOMBIE)
    return [p for p in alive if "ServeReplica" in "".join(p.cmdline())]


def on_each_replica(cluster, metric, **labels):
    """Ray picks the replica, so ask until both have surely answered."""
    return {cluster.metric(metric, **labels) for _ in range(40)}


def test_streams_equal_plain_replies_from_either_replica(cluster):
    def streamed(_):
        return [chunk.choices[0].delta.content or "" for chunk in cluster.chat(stream=True)]

    with ThreadPoolExecutor(8) as pool:
        streams = list(pool.map(streamed, range(24)))
    assert {"".join(chunks) for chunks in streams} == {cluster.text()}
    assert len(replicas()) == 2
    assert min(on_each_replica(cluster, "completion_tokens_total")) > 0


def test_a_stream_arrives_as_it_is_written_and_closing_it_frees_its_slot(cluster):
    with cluster.chat(stream=True, **ENDLESS) as stream:
        assert any(chunk.choices[0].delta.content for chunk in iter(stream.__next__, None))
    cancelled = partial(on_each_replica, cluster, "requests_total", outcome="cancelled")
    wait_until(lambda: cancelled() == {0, 1}, seconds=20)
    wait_until(lambda: on_each_replica(cluster, "running_sequences") == {0}, seconds=5)


def test_keys_hosts_and_ids_work_as_on_one_server(cluster):
    assert cluster.post({"authorization": "Bearer other"}).status_code == 401
    assert cluster.post({"host": "example.com"}).status_code == 403
    assert cluster.post({"x-request-id": "mine"}).headers["x-request-id"] == "mine"


def test_stored_responses_are_off_and_say_why(cluster):
    asked = {"model": "small", "input": "Hi.", "max_output_tokens": 2}
    first = cluster.client.responses.create(**asked)
    for storing in ({"store": True}, {"previous_response_id": first.id}):
        with pytest.raises(openai.BadRequestError, match="replicas that share nothing"):
            cluster.client.responses.create(**asked, **storing)


def test_requests_succeed_after_a_replica_is_killed_and_ray_replaces_it(cluster):
    killed = replicas()[0]
    killed.kill()
    wait_until(lambda: killed not in replicas())
    assert [cluster.post().status_code for _ in range(20)] == [200] * 20
    wait_until(lambda: len(replicas()) == 2)
