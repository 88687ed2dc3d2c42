"""The command against a stand-in for the Hugging Face Hub, on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests import tiny
from tests.exporting import save_traced
from tests.gguf_files import Type, convert
from tests.hub import TOKEN, digest, files_in, serving
from tests.live import CHAT, failure_of, output_of, running_server, started, user, wait_until
from tests.server.dialects import lines_of

pytestmark = pytest.mark.slow  # Each test starts processes.

NF4 = {"quant_method": "bitsandbytes", "load_in_4bit": True}


class Petabyte(bytes):
    def __len__(self):
        return 10**15


@pytest.fixture(scope="module")
def repos(tiny_folder, tmp_path_factory):
    large, export = tmp_path_factory.mktemp("large"), tmp_path_factory.mktemp("export")
    tiny.save_model(large, intermediate_size=8192)  # Several of the client's 10 MB chunks.
    save_traced(export, external_data=True)
    files, quantised = files_in(tiny_folder), tmp_path_factory.mktemp("quantised")
    unknown = convert(tiny_folder, quantised / "m-F16.gguf", Type.F16)
    convert(tiny_folder, quantised / "F32" / "m-F32.gguf", split_max_tensors=20)
    nf4 = json.loads(files["config.json"]) | {"quantization_config": NF4}
    shards = dict.fromkeys(["model.embed_tokens.weight", "model.norm.weight"], "1.safetensors")
    index = {"model.safetensors.index.json": json.dumps({"weight_map": shards}).encode()}
    small_files = {name: data for name, data in files.items() if name != "model.safetensors"}
    return {
        "acme/plain": files,
        "acme/gated": files | {"consolidated.safetensors": b"a second copy"},
        "acme/stalled": files_in(large),
        "acme/export": files_in(export) | {"onnx/model_q4.onnx": b"not asked for"},
        "acme/quantised": files_in(quantised) | {"config.json": b"{}"},
        "acme/bare": {"m.F16.gguf": unknown.read_bytes()},
        "acme/gguf3": {"m-Q4_K_M.gguf": unknown.read_bytes().replace(b"llama", b"lemur")},
        "acme/nf4": files | {"config.json": json.dumps(nf4).encode()},
        "acme/lacking": small_files | index | {"1.safetensors": b"never read"},
        "acme/huge": files | {"model.safetensors": Petabyte()},
        "acme/odd": files | {"config.json": b'{"model_type": "abacus"}'},
    }


@pytest.fixture
def hub(repos):
    with serving(repos) as server:
        yield server


@pytest.fixture
def options(hub, tmp_path):
    def options(**extra):
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "",
        }
        return {"cache_dir": tmp_path / "converted", "env": env | extra}

    return options


def test_downloads_with_a_token_then_needs_no_network(hub, options, tmp_path):
    assert re.search("gated.*HF_TOKEN", failure_of("acme/gated", **options()))
    with running_server("acme/gated", **options(HF_TOKEN=TOKEN)) as server:
        first = server.text()
        assert "model.safetensors: 100%" in server.log
        assert "Converting to q8: 100%" in server.log
    assert not any("consolidated" in path for path in hub.paths)

    hub.paths.clear()
    shutil.rmtree(tmp_path / "converted")
    for converts in (True, False):
        with running_server("acme/gated", **options()) as server:
            assert server.text() == first
            assert ("Converting" in server.log) == converts
    assert hub.paths == []


@pytest.mark.parametrize("name", ["acme/plain", "acme/bare"])
def test_a_cache_that_cannot_be_written_is_named(options, tmp_path, name):
    (tmp_path / "hub").touch()  # Permissions would not stop root.
    line = failure_of(name, command="pull", **options())
    assert re.search("cannot be saved.*Let this user write there", line)


def test_a_caller_pulls_and_deletes_where_the_config_allows(tiny_folder, options, tmp_path):
    def change(method, route, name):
        return server.http.request(method, f"/api/{route}", json={"model": name})

    with running_server(tiny_folder, config="allow_pull_and_delete: true", **options()) as server:
        assert change("POST", "pull", "acme/absent").status_code == 404
        assert "HF_TOKEN" in change("POST", "pull", "acme/gated").json()["error"]
        assert "Cannot pull" in lines_of(change("POST", "pull", "acme/odd"))[-1]["error"]
        for name in ("acme/plain:latest", "hf.co/acme/quantised:F16"):
            *steps, last = lines_of(change("POST", "pull", name))
            assert last == {"status": "success"}
            done = [
                step["status"] for step in steps if step.get("completed", 0) == step.get("total")
            ]
            assert done[0].startswith("pulling m") and done[-1] == "converting"
            assert name in server.http.get("/api/tags").text
            assert server.text(model=name) is not None
            assert change("DELETE", "delete", name).status_code == 200
            assert server.post(model=name).status_code == 404
            assert change("DELETE", "delete", name).status_code == 404
    assert not [*(tmp_path / "hub").glob("models--acme--plain/blobs/*")]


def test_no_spelling_deletes_the_files_of_a_served_model(options, tmp_path):
    def change(method, route, name):
        body = {"model": name, "stream": False}
        return server.http.request(method, f"/api/{route}", json=body).status_code

    def stored():
        return sorted((tmp_path / "hub").glob("*/snapshots/*/**/*.*"))

    config = """
    allow_pull_and_delete: true
    models: {m: {source: acme/plain, revision: main}, q: "acme/quantised:f16"}
    """
    with running_server(config=config, **options()) as server:
        for name in ("hf.co/acme/plain", "acme/plain", "hf.co/acme/quantised:F16"):
            assert change("POST", "pull", name) == 200
        listed = [row["name"] for row in server.http.get("/api/tags").json()["models"]]
        assert listed[2:] == ["hf.co/acme/plain:latest", "hf.co/acme/quantised:F16"]
        assert server.post(model="acme/plain").status_code == 200
        before = stored()
        for name in ("huggingface.co/acme/plain", "acme/quantised:F16"):
            assert change("DELETE", "delete", name) == 200
        assert (stored(), list(server.models())) == (before, ["m", "q"])


def test_callers_share_a_pull_that_no_delete_cuts_short(hub, tiny_folder, options):
    body = {"model": "acme/stalled"}
    with running_server(tiny_folder, config="allow_pull_and_delete: true", **options()) as server:
        for _ in range(40):  # More than there are threads for loading.
            with server.http.stream("POST", "/api/pull", json=body) as response:
                assert "manifest" in next(response.iter_lines())
        assert hub.stalling.wait(20)
        assert server.http.request("DELETE", "/api/delete", json=body).status_code == 409
        assert server.unload(server.model).status_code == server.post().status_code == 200


def test_offline_mode_is_honoured(hub, options):
    assert "HF_HUB_OFFLINE" in failure_of("acme/gated", **options(HF_HUB_OFFLINE="1"))
    assert hub.paths == []


@pytest.mark.parametrize(
    ("repo", "words"),
    [
        ("acme/tpyo", "Check the spelling"),
        ("acme/quantised:Q9", "no GGUF file for Q9.*F32, F16"),
        ("acme/nf4", "bitsandbytes"),
        ("acme/odd", "abacus"),
        ("acme/lacking", "lack the tensor model.layers.0"),
        ("acme/huge", "MB of disk.*HF_HOME"),
    ],
)
def test_a_wrong_model_is_refused_before_its_weights_are_fetched(hub, options, repo, words):
    engine = ["--engine", "native"] * (repo == "acme/lacking")
    assert re.search(f"Cannot load {repo}: .*{words}", failure_of(repo, *engine, **options()))
    assert not any(path.endswith((".safetensors", ".gguf")) for path in hub.paths)


def test_a_quantization_is_fetched_and_removed_alone(hub, options, tmp_path):
    def fetched():
        return sorted(path.name for path in (tmp_path / "hub").rglob("*.gguf"))

    assert re.search("native +q8 .* no ", output_of("models", "acme/quantised:f32", **options()))
    assert "architecture, lemur" in failure_of("acme/gguf3", **options())
    assert not fetched()
    output_of("pull", "hf.co/acme/quantised:F32", **options())
    assert fetched() == ["m-F32-00001-of-00002.gguf", "m-F32-00002-of-00002.gguf"]
    assert not any("F16" in path for path in hub.paths)
    output_of("pull", "acme/quantised:F16", **options())
    output_of("rm", "acme/quantised:f32", **options())
    assert fetched() == ["m-F16.gguf"]
    assert len(list(tmp_path.rglob("weights"))) == 1
    output_of("pull", "acme/bare", **options())
    hub.paths.clear()
    with running_server("acme/bare:F16", **options()) as server:
        assert server.chat().usage.completion_tokens
    assert hub.paths == []


@pytest.mark.parametrize("name", ["acme/plain", "acme/bare"])
def test_a_conversion_is_kept_alone(hub, options, tmp_path, name):
    def weights():
        return [*(tmp_path / "hub").rglob("*.safetensors"), *(tmp_path / "hub").rglob("*.gguf")]

    assert "again with --discard-download" in output_of("pull", name, **options())
    output_of("pull", f"{name}|q6", **options())
    refusal = failure_of(name, "--discard-download", command="pull", **options())
    assert f"{name}|q6 may need them" in refusal and weights()
    both = name, f"{name}|q6", "--discard-download"
    assert output_of("pull", *both, **options()).count("Discarded the download") == 1
    assert not weights()
    hub.sent.clear()
    assert "iscard" not in output_of("pull", *both, **options())
    assert hub.sent == []
    hub.paths.clear()
    assert re.search(r"1 MB \(weights discarded\) +q6 \d MB, q8", output_of("list", **options()))
    assert " discarded " in output_of("models", name, **options())
    assert " discarded " not in output_of("models", f"{name}|q4", **options())
    assert "which frees" in output_of("rm", f"{name}|q6", **options())
    assert "Kept the files" in output_of("rm", f"{name}|q8", **options())
    with running_server(name, **options()) as server:
        assert server.chat().usage.completion_tokens
    assert "Recall" in failure_of(name, command="check", **options())  # Its weights are random.
    assert hub.paths == []
    os.truncate(next(tmp_path.rglob("weights")), 100)
    assert "MB (to be rebuilt)" in output_of("list", **options())
    assert "which frees" in output_of("rm", name, **options())
    assert not [*tmp_path.rglob("*.outline"), *tmp_path.rglob("weights")]
    assert "acme" not in output_of("list", **options())


def test_a_mistyped_second_model_stops_the_server_in_mid_download(options):
    assert "acme/late" in failure_of("acme/stalled", "acme/late", **options())


def test_an_export_is_fetched_alone_with_its_external_data(hub, options):
    with running_server("acme/export", **options()) as server:
        assert server.models()["acme/export"].engine == "onnx-export"
        assert server.chat().usage.completion_tokens
        refusal = server.post(model="acme/export|fp16").json()["error"]
    assert re.search("no fp16 file. Use one of: fp32, q4", refusal["message"])
    assert not any("q4" in path for path in hub.paths)


def test_a_request_downloads_only_what_is_listed_and_shows_its_progress(hub, options):
    config = "preload: no\nmodels: {acme/plain: , acme/gated: }"
    with running_server(config=config, ready=False, **options()) as server:
        assert server.post(model="acme/export").status_code == 404
        assert server.post(model="acme/gated").json()["error"]["code"] == "fetch_failed"
        *steps, last = server.load("acme/plain")
    assert not any("export" in path for path in hub.paths)
    size = len(hub.repos["acme/plain"]["model.safetensors"])
    done = [(s["stage"], s["file"], s["loaded"]) for s in steps if s["percent"] == 100]
    assert done[:2] == [
        ("downloading", "model.safetensors", size),
        ("converting", "model.safetensors", size),
    ]
    assert (steps[-1]["stage"], last["state"]) == ("loading", "loaded")


def test_an_interrupted_pull_goes_on(hub, options, tmp_path):
    with started("acme/stalled", command="pull", **options()):
        wait_until(
            lambda: any(
                hub.stalling.is_set() and f.stat().st_size for f in tmp_path.rglob("*.incomplete")
            )
        )
    assert "Pulled acme/stalled" in output_of("pull", "acme/stalled", **options())
    assert hub.resumed_at > 0


_UPLOAD = """
import sys, hf_xet
with hf_xet.XetSession().new_upload_commit(endpoint=sys.argv[1]) as commit:
    upload = commit.start_upload_file(sys.argv[2])
print(upload.result().xet_info.hash)
"""


@pytest.mark.parametrize("is_reachable", [True, False])
def test_xet_goes_on_from_a_partial_file_or_gives_way_to_http(
    hub, options, tiny_folder, tmp_path, is_reachable
):
    name, store = "model.safetensors", f"local://{tmp_path / 'xet'}"
    options = options(HF_HUB_DISABLE_XET="0", HF_XET_TELEMETRY_ENABLED="0")
    line = [sys.executable, "-c", _UPLOAD, store, tiny_folder / name]
    xet_hash = subprocess.check_output(line, env=os.environ | options["env"], text=True).strip()
    hub.xet_hashes[name], hub.xet_url = xet_hash, store
    if not is_reachable:
        hub.faults["GET", "xet-read-token"] = [(403, {})] * 9
    data = hub.repos["acme/plain"][name]
    blob = tmp_path / "hub/models--acme--plain/blobs" / digest(data)
    blob.parent.mkdir(parents=True)
    blob.with_suffix(".incomplete").write_bytes(data[:1000])
    log = output_of("pull", "acme/plain", **options)
    assert f"{name}: 100%" in log
    assert ("over HTTP" in log) != is_reachable
    assert [start for sent, start in hub.sent if sent == name] == ([] if is_reachable else [1000])
    assert blob.read_bytes() == data


def test_run_pulls_with_or_without_a_server(options, tiny_folder):
    def run(name, *flags):
        with started(name, "Hi", "--max-tokens", 1, *flags, command="run", **options()) as command:
            command.process.stdin.close()
            assert command.process.wait(120) == 0, command.log
            assert re.search(r"(?m)^m\S+: 100% ", command.log), command.log

    run("acme/quantised:F16")
    with running_server(tiny_folder, **options()) as server:
        run("acme/plain", "--port", server.url.rpartition(":")[2])
        assert server.models()["acme/plain"].state == "loaded"
    rows = output_of("list", **options()).splitlines()[1:]
    assert [row.split()[:3] for row in rows] == [
        [name, "Hub", "1"] for name in ("acme/plain", "acme/quantised:F16")
    ]
    assert all(re.search(r" MB +yes$", row) for row in rows)


def test_a_pulled_model_is_served_until_it_is_removed(hub, options, tiny_folder, tmp_path):
    with running_server(tiny_folder, **options()) as server:
        for name in ("acme/plain", "acme/plain|q4"):
            assert server.post(model=name).status_code == 404
        output_of("pull", "acme/plain", "acme/plain|q4", **options())
        hub.paths.clear()
        assert server.post(model="acme/plain").status_code == 200
        assert "Converting" not in server.log.partition("Loading acme/plain")[2]
        assert hub.paths == []
        server.unload("acme/plain")

        output_of("rm", "acme/plain|q4", **options())
        assert [path.name for path in tmp_path.glob("converted/native/plain-*/q?")] == ["q8"]
        output_of("rm", "acme/plain", **options())
        assert server.post(model="acme/plain").status_code == 404
    assert not [*tmp_path.glob("hub/models--*"), *tmp_path.glob("converted/native/plain-*")]
    assert "Nothing is stored" in failure_of("acme/plain", command="rm", **options())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="only Linux has it")
def test_a_full_disk_and_a_damaged_download_are_reported_and_mended(hub, options, tmp_path):
    blob = tmp_path / "hub/models--acme--plain/blobs"
    blob /= digest(hub.repos["acme/plain"]["model.safetensors"])
    blob.parent.mkdir(parents=True)
    blob.with_suffix(".incomplete").symlink_to("/dev/full")
    assert "No space left" in failure_of("acme/plain", **options())
    blob.with_suffix(".incomplete").unlink()
    blob.write_text("damaged")
    assert "tokenmill rm" in failure_of("acme/plain", **options())
    output_of("rm", "acme/plain", **options())
    assert "Pulled acme/plain" in output_of("pull", "acme/plain", **options())


def test_a_stream_is_kept_alive_while_its_model_downloads(hub, options):
    config = "preload: no\nkeep_alive_time: 0.1s\nmodels: {acme/stalled: }"
    body = {"model": "acme/stalled", "messages": user("Hi"), "max_tokens": 2, "stream": True}
    with running_server(config=config, ready=False, **options()) as server, ExitStack() as streams:
        good, bad = (
            streams.enter_context(server.http.stream("POST", CHAT, json=body | more)).iter_lines()
            for more in ({"tempreature": 1}, {"structured_outputs": {"regex": "("}})
        )
        assert next(good).startswith(": ping")
        hub.closing.set()  # The connection breaks, and the download goes on.
        good, bad = ([line for line in lines if line] for lines in (good, bad))
    assert ": x-tokenmill-ignored-fields: tempreature" in good
    assert good[-1] == "data: [DONE]"
    assert json.loads(bad[-1].removeprefix("data:"))["error"]["code"] == "invalid_regex"


def test_it_is_ready_only_after_its_first_model_and_logs_only_json(hub, options):
    with running_server("acme/stalled", "--log-format", "json", ready=False, **options()) as server:
        hub.stalling.wait()
        assert [server.http.get(path).status_code for path in ("/health", "/ready")] == [200, 503]
        hub.closing.set()
        wait_until(lambda: server.http.get("/ready").is_success)
        after_greeting = server.log.partition("]}'\n\n")[2]
    assert {json.loads(line)["level"] for line in after_greeting.splitlines()} == {"info"}


def test_a_mistyped_name_ends_the_server_before_it_says_that_it_listens(options):
    with started("acme/plian", **options()) as server:
        assert server.process.wait(120) == 1
        assert ("Check the spelling" in server.log, "listening" in server.log) == (True, False)
