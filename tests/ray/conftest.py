"""A cluster on loopback: a head node and a worker node, with one core each."""

import socket
from collections import Counter
from contextlib import chdir, contextmanager

import pytest
from huggingface_hub.constants import HF_HOME
from prometheus_client.parser import text_string_to_metric_families

from tests.live import SMOL, Server

CONFIG = f"""
api_keys: [sk-ray, sk-other]
threads: 1
cache_dir: converted
keep_alive_time: 3s
models:
  small: {SMOL}
  ears: openai/whisper-tiny
  vectors: sentence-transformers/all-MiniLM-L6-v2
"""
ENDLESS = {"max_tokens": 8000, "logit_bias": {"500": 100}}


@contextmanager
def _ray(home):
    # Without this file Ray asks the clouds' metadata addresses where it is, usage stats or not.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("HOME", str(home))
        patch.delenv("XDG_DATA_HOME", raising=False)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Loopback only, on any system.
        import ray
        from ray import serve
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        try:
            for name in ("head", "worker"):
                (home / name).mkdir()
                with chdir(home / name):
                    nodes.add_node(num_cpus=1, include_dashboard=False, object_store_memory=10**8)
            ray.init(nodes.address)
            yield serve
            serve.shutdown()
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.fixture(scope="session")
def deploy(tmp_path_factory):
    """Replaces what was deployed, unless that was the same."""
    home, deployed = tmp_path_factory.mktemp("home"), {}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def deploy(replicas, config=""):
        from server.ray import Arguments, build

        if (replicas, config) not in deployed:
            deployed.clear()
            serve.delete("default")
            (home / "config.yaml").write_text(CONFIG + config)
            serve.run(build(Arguments(config=str(home / "config.yaml"), replicas=replicas)))
            deployed[replicas, config] = server = Server(None, None)
            server.connect("sk-ray", port)
        return deployed[replicas, config]

    deploy.forget = deployed.clear
    with _ray(home) as serve:
        serve.start("HeadOnly", http_options={"host": "127.0.0.1", "port": port})
        yield deploy


@pytest.fixture
def cluster(deploy):
    return deploy(2)


def by_replica(cluster, metric):
    families = text_string_to_metric_families(cluster.http.get("/metrics").text)
    totals = Counter()
    for sample in (s for family in families for s in family.samples):
        if sample.name == f"tokenmill_{metric}":
            totals[sample.labels["replica"]] += sample.value
    return totals
