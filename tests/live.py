"""The real `tokenmill` command, on a free loopback port."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENMILL = os.environ.get("TESTED_COMMAND") or str(Path(sys.executable).with_name("tokenmill"))
CHAT = "/v1/chat/completions"


def user(text):
    return [{"role": "user", "content": text}]


def bearer(key):
    return {"authorization": f"Bearer {key}"} if key else {}


def events_of(response):
    lines = response.raise_for_status().text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, process, log_path):
        self.process = process
        self._log_path = log_path

    @property
    def log(self):
        return self._log_path.read_text("utf-8", "replace")

    def has_ended(self):
        return self.process.poll() is not None

    def wait_for(self, pattern):
        def found():
            ended = self.has_ended()
            match = re.search(pattern, self.log)
            assert match or not ended, self.log
            return match

        return wait_until(found)

    def connect(self, key=None, port=None):
        port = port or self.wait_for(r"listening on \S+:(\d+)")[1]
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(
            base_url=self.url, timeout=120, trust_env=False, headers=bearer(key)
        )
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key or "none", max_retries=0)
        self.model = self.client.models.list().data[0].id

    def chat(self, text="Hello!", **options):
        extra = {
            key: options.pop(key)
            for key in ("top_k", "min_p", "repetition_penalty")
            if key in options
        }
        defaults = {"model": self.model, "messages": user(text), "max_tokens": 16, "temperature": 0}
        return self.client.chat.completions.create(**defaults | options, extra_body=extra)

    def text(self, text="Hello!", **options):
        return self.chat(text, **options).choices[0].message.content

    def load(self, model):
        """The events of a load."""
        return events_of(self.http.post("/v1/models/load", json={"model": model}))

    def unload(self, model):
        return self.http.post("/v1/models/unload", json={"model": model})

    def models(self):
        return {model.id: model for model in self.client.models.list()}

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (
            s for family in families for s in family.samples if s.name == f"tokenmill_{name}"
        )
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def post(self, headers=None, **fields):
        body = {"model": self.model, "messages": user("Hello!"), "max_tokens": 1} | fields
        return self.http.post(CHAT, json=body, headers=headers)


@contextmanager
def started(*arguments, cache_dir, env=None, config=None, command="serve", program=(TOKENMILL,)):
    """Runs in an empty folder, out of reach of the developer's own settings."""
    # On Windows, a killed server's workers hold its folder for a moment longer.
    temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with temporary as folder, Path(folder, "log").open("w") as log:
        if config:
            Path(folder, "config.yaml").write_text(config, "utf-8")
        own = {
            "TOKENMILL_CACHE_DIR": str(cache_dir),
            "TOKENMILL_PORT": "0",
            "TOKENMILL_THREADS": "1",
            "XDG_CONFIG_HOME": folder,
            "XDG_DATA_HOME": folder,
        }
        line = [*program, command, *map(str, arguments)]
        environment = os.environ | own | (env or {})
        with subprocess.Popen(
            line, cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log
        ) as process:
            try:
                yield Server(process, Path(log.name))
            finally:
                process.kill()


@contextmanager
def running_server(*arguments, ready=True, key=None, **options):
    with started(*arguments, *(["--api-key", key] if key else []), **options) as server:
        server.connect(key)
        with server.http, server.client:
            if ready:
                server.wait_for("is ready")
            yield server


def output_of(command, *arguments, **options):
    with started(*arguments, command=command, **options) as run:
        assert run.process.wait(120) == 0, run.log
        return run.log


def failure_of(*arguments, **options):
    """The one line with which the command gives up."""
    with started(*arguments, **options) as command:
        assert command.process.wait(120) == 1, command.log
        assert "Traceback" not in command.log, command.log
        last = command.log.splitlines()[-1]
        assert last.startswith("error: "), command.log
        return last
