"""Ray's own config file, its autoscaler and its rolling updates."""

import json
import subprocess
import sys
from pathlib import Path

import httpx

from tests.live import wait_until
from tests.ray.conftest import CONFIG, by_replica


def test_new_settings_roll_out_from_a_config_file_and_fail_no_request(deploy, tmp_path):
    import ray

    def submit(name):
        own = CONFIG.replace("small: ", f"small: {{aliases: [{name}], source: ").replace(
            "Instruct", "Instruct}"
        )
        (config := tmp_path / f"{name}.yaml").write_text(own)
        scaled = {"name": "Tokenmill", "autoscaling_config": {"min_replicas": 2, "max_replicas": 2}}
        app = {
            "import_path": "server.ray:build",
            "args": {"config": str(config)},
            "deployments": [scaled],
        }
        http = {"host": "127.0.0.1", "port": httpx.URL(cluster.url).port}
        whole = {"proxy_location": "HeadOnly", "http_options": http, "applications": [app]}
        (file := tmp_path / "serve.yaml").write_text(json.dumps(whole))
        command = [Path(sys.executable).with_name("serve"), "run", "--non-blocking", file]
        subprocess.run([*command, "--address", ray.get_runtime_context().gcs_address], check=True)

    def is_rolled_out():
        assert cluster.post().status_code == 200
        now = by_replica(cluster, "weights_bytes").keys()
        return len(now) == 2 and not now & before

    cluster = deploy(2)
    before = set(by_replica(cluster, "weights_bytes"))
    try:
        submit("newer")
        wait_until(is_rolled_out, seconds=600)
        assert cluster.post(model="newer").status_code == 200
    finally:
        deploy.forget()
