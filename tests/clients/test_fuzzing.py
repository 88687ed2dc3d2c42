"""schemathesis, on our own OpenAPI document."""

import sys
from pathlib import Path

from tests.clients.speech import RATE, VOICES, WHISPER, recorded_samples, wav_of
from tests.clients.test_snippets import output_of
from tests.live import SMOL, running_server

CONFIG = f"""
models:
  small: {{source: {SMOL}, context: 64}}
  embed: sentence-transformers/all-MiniLM-L6-v2
  ears: {WHISPER}
  voice: {VOICES}
"""
# Left alone, nearly every case would end at its first bad field, or at a 404 for its model.
HOOKS = """
from pathlib import Path
from random import Random

import schemathesis

NEEDED = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hi."}]},
    "/v1/completions": {"prompt": "Hi."},
    "/v1/responses": {"input": "Hi."},
    "/v1/decisions": {"input": "Hi.", "questions": [{"type": "predicate", "instructions": "So?"}]},
    "/v1/systemone": {"state": "Hi.", "questions": {"a": {"type": "noul", "instructions": "So?"}}},
    "/v1/audio/speech": {"input": "Hi."},
    "/v1/audio/transcriptions": {},
    "/v1/audio/translations": {},
}
MODELS = dict(embeddings="embed", speech="voice", transcriptions="ears", translations="ears")
RECORDING = Path("recording.wav").read_bytes()

@schemathesis.hook
def map_case(context, case):
    if isinstance(body := case.body, dict):
        rng = Random(repr(body))
        if case.path in NEEDED and rng.random() < 0.8:
            body = NEEDED[case.path] | dict(rng.sample(list(body.items()), min(2, len(body))))
        case.body = body | {"model": MODELS.get(case.path.rpartition("/")[2], "small")}
        if case.body["model"] == "ears" and rng.random() < 0.8:
            case.body["file"] = RECORDING
    return case
"""


def test_no_request_gets_a_500_or_an_undescribed_reply(converted, tmp_path):
    (tmp_path / "hooks.py").write_text(HOOKS)
    (tmp_path / "recording.wav").write_bytes(wav_of(recorded_samples()[: 2 * 2 * RATE]))
    (tmp_path / "schemathesis.toml").write_text('hooks = "hooks.py"')
    with running_server(cache_dir=converted, config=CONFIG) as server:
        output_of(
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{server.url}/openapi.json", "--seed", "1", "--max-examples", "100"),
            *("--phases", "fuzzing", "--suppress-health-check", "all"),
            *("--request-timeout", "120"),  # A request may be the one that loads its model.
            *(
                "--checks",
                "not_a_server_error,content_type_conformance,response_schema_conformance",
            ),
            cwd=tmp_path,
        )
        assert server.metric("requests_total", outcome="failed") == 0
        assert "Traceback" not in server.log
        audio = [f"audio/{name}" for name in ("speech", "transcriptions", "translations")]
        for route in (
            "chat/completions",
            "completions",
            "responses",
            "embeddings",
            *audio,
            "decisions",
            "systemone",
            "files",
        ):
            assert server.metric("requests_total", outcome="ok", route=f"/v1/{route}")
