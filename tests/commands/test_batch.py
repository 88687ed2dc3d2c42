import json
import logging
import shutil
import signal
import sys
from collections import Counter

import pytest

from server.batch import local
from server.batch.records import RecordError
from server.batch.requests import Requests
from server.batch.results import open_results
from server.commands import batch
from server.config.load import load_config
from server.config.problems import ConfigError
from server.config.schema import Settings
from tests import tiny
from tests.live import CHAT, user, wait_until


def line(id_, text="Count!", url=CHAT, **body):
    body = {"model": "m", "messages": user(text)} | body
    return json.dumps({"custom_id": str(id_), "method": "POST", "url": url, "body": body})


def write(path, lines):
    path.write_bytes("".join(f"{text}\n" for text in lines).encode(errors="surrogateescape"))
    return path


def read(path):
    return [json.loads(text) for text in path.read_text("utf-8").splitlines()]


def answer_all(source, target, model=None):
    """With each line's own problem, and no model."""
    requests = Requests(source, model, Settings())
    with open_results(target, requests) as results:
        for each in requests.without(results.has):
            results.write(each, each.problem or {})
    return read(target)


@pytest.mark.slow
def test_a_killed_batch_goes_on_and_no_line_is_lost_or_doubled(shell, player):
    good = [line(n, ("Count!", "City?")[n % 2]) for n in range(200)]
    write(shell.folder / "in", [*good, "{", line("hot", temperature=9), line("typo", temprature=1)])
    out, command = shell.folder / "out", ("batch", "in", "out", "--model", player)
    with shell.start(*command) as process:
        wait_until(lambda: (out.exists() and out.stat().st_size) or process.poll() is not None)
        process.kill()
    assert 0 < (before := out.read_bytes().count(b"\n")) < 200
    summary, progress = shell.run(*command)
    assert f"Results in out: 203, {before} of them from an earlier run. 2 failed." in summary
    assert ("203/203" in progress, "\r" in progress, "temprature" in progress) == (1, 0, 1)
    results = {result["custom_id"]: result for result in read(out)}
    assert len(results) == len(read(out)) == 203
    for n in range(200):
        text = results[str(n)]["response"]["body"]["choices"][0]["message"]["content"]
        assert text == ("one, two. three 🌾 four", '{"city": "Oslo"}')[n % 2]
    assert results["hot"]["response"]["status_code"] == 400
    assert "Line 201" in results[None]["error"]["message"]


def test_a_batch_answers_each_line(shell, player):
    write(shell.folder / "in", [line(1)[:-1] + ', "seed": 1}', line(2, n=0)])
    summary, notes = shell.run("batch", "in", "out", "--model", player)
    assert "Results in out: 2. 1 failed." in summary
    assert "'seed' outside its body" in notes
    statuses = {r["custom_id"]: r["response"]["status_code"] for r in read(shell.folder / "out")}
    assert statuses == {"1": 200, "2": 400}


def test_each_bad_line_gets_its_own_error(tmp_path):
    lines = {
        "\ufeff" + line("\ud800\u2028"): None,
        line("a"): None,
        line("a", "again"): "duplicate_custom_id",
        "[" * 100_000: "invalid_json_line",
        "\udcff": "invalid_json_line",
        "[]": "invalid_custom_id",
        '{"custom_id": true}': "invalid_custom_id",
        '{"custom_id": "b", "method": "GET"}': "invalid_method",
        line("c", url="/v1/models/unload"): "invalid_url",
        line("d", url=[]): "invalid_url",
        line("e", stream=True): "invalid_body",
    }
    results = answer_all(write(tmp_path / "in", [*lines, " "]), tmp_path / "out")
    assert [r["error"] and r["error"]["code"] for r in results] == list(lines.values())
    assert [r["custom_id"] for r in results[:3]] == ["\ud800\u2028", "a", None]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


@pytest.mark.parametrize("as_array", [False, True])
def test_other_spellings_of_the_format_are_the_same_requests(tmp_path, as_array):
    body = {"messages": user("水"), "seed": 2**64 - 1, "top_p": 0.1}
    azure = "/openai/deployments/mine/chat/completions?api-version=2024-10-21"
    given = [
        {"custom_id": 0, "method": "post", "url": "/chat/completions", "body": body},
        {"custom_id": 1.5, "method": "Post", "url": azure, "body": body},
        {"custom_id": "2", "url": "v1/chat/completions/", "body": body},
    ]
    lines = ["\ufeff" + json.dumps(given, indent=2)] if as_array else map(json.dumps, given)
    read = list(Requests(write(tmp_path / "in", lines), None, Settings()).without(lambda _: False))
    assert [(own.custom_id, own.url, json.loads(own.body)) for own in read] == [
        (id_, CHAT, body) for id_ in (0, 1.5, "2")
    ]


def test_a_broken_array_and_an_endless_line_are_named(tmp_path):
    with pytest.raises(RecordError, match="no valid JSON array"):
        Requests(write(tmp_path / "in", [f"[{line(1)}, {line(2)}"]), None, Settings())
    long, limits = line(2, "a" * 300_000), Settings(max_body_size="100KB")
    for lines in ([line(1), long], [f"[{line(1)}, {long}]"]):
        with pytest.raises(RecordError, match="over 100000 bytes in request 2"):
            Requests(write(tmp_path / "in", lines), None, limits)


def test_results_that_are_cut_at_any_byte_are_completed(tmp_path):
    source, out = write(tmp_path / "in", [line("水"), line(2)]), tmp_path / "out"
    answer_all(source, out)
    whole = out.read_bytes()
    for cut in (*(whole[:size] for size in range(len(whole))), whole[:-9] + bytes(9)):
        out.write_bytes(cut)
        answer_all(source, out)
        assert out.read_bytes() == whole


def test_a_file_of_other_results_is_left_alone(tmp_path):
    source, out = write(tmp_path / "in", [line(1)]), tmp_path / "out"
    for foreign in ("my notes", '{"id": "batch_req_abc"}\n'):
        out.write_text(foreign)
        with pytest.raises(ConfigError, match="Name a new file"):
            answer_all(source, out)
        assert out.read_text() == foreign
    with pytest.raises(ConfigError, match="of their own"):
        answer_all(source, source)
    out.unlink()
    answer_all(source, out)
    assert len(answer_all(write(source, [line(1), line(2)]), out)) == 2
    with pytest.raises(ConfigError, match="another --model"):
        answer_all(source, out, "other")
    with pytest.raises(ConfigError, match=r"Line 2 .* another request"):
        answer_all(write(source, [line(1), line(2, "edited")]), out)


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_a_second_run_is_refused(shell, player):
    write(shell.folder / "in", [line(1), line(2, "Endless!")])
    command = ("batch", "in", "out", "--model", player)
    with shell.terminal(*command) as terminal:
        terminal.expect(r"\rRequests: +\d+%\|")
        assert "Another batch" in shell.failure(*command)
        terminal.type("\x03")
        terminal.expect("The same command goes on")
        assert terminal.status() == 128 + signal.SIGINT


@pytest.mark.slow
def test_a_model_that_cannot_load_leaves_its_lines_to_be_done(shell, tiny_folder):
    lines = [line(n, model="ab"[n % 2], max_tokens=2) for n in range(40)]
    write(shell.folder / "in", [*lines, line("unknown", model="gpt-4o")])
    command, out = ("batch", "in", "out"), shell.folder / "out"
    assert "give --model" in shell.failure(*command)
    assert not out.exists()
    config = {"models": dict.fromkeys("ab", str(tiny_folder)), "context": 64, "dtype": "fp32"}
    write(shell.folder / "config.yaml", [json.dumps(config | {"max_memory": "10KB"})])
    assert "goes on from here" in shell.failure(*command)
    assert not any(result["custom_id"].isdigit() for result in read(out))
    write(shell.folder / "config.yaml", [json.dumps(config | {"max_memory": "1.5MB"})])  # For one.
    shell.run(*command)
    assert Counter(result["response"]["status_code"] for result in read(out)) == {200: 40, 404: 1}


@pytest.mark.slow
def test_a_model_that_is_gone_holds_up_no_other_line(shell, player):
    write(shell.folder / "config.yaml", [f"models: {{m: '{player}', gone: ./gone}}"])
    write(shell.folder / "in", [line(n, model="m" if n % 4 else "gone") for n in range(200)])
    assert "Cannot load gone" in shell.failure("batch", "in", "out")
    done = sorted(int(result["custom_id"]) for result in read(shell.folder / "out"))
    assert done == [n for n in range(200) if n % 4]


LOSSES = {
    "deleted": lambda out: out.unlink(),
    "replaced": lambda out: shutil.copy(out, out.with_name("copy")).replace(out),
    "emptied": lambda out: out.write_bytes(b""),
    "edited": lambda out: out.write_bytes(out.read_bytes().replace(b"null", b"true")),
}


@pytest.mark.skipif(sys.platform == "win32", reason="It deletes no file that is open")
@pytest.mark.parametrize("after", [1, 2])
@pytest.mark.parametrize("loss", LOSSES)
def test_results_that_are_lost_meanwhile_are_no_success(tmp_path, loss, after):
    requests, out = (
        Requests(write(tmp_path / "in", [line(1), line(2)]), None, Settings()),
        tmp_path / "out",
    )
    with (
        pytest.raises(ConfigError, match="replaced or deleted"),
        open_results(out, requests) as results,
    ):
        for each in requests.without(results.has):
            results.write(each, {})
            if each.number == after:
                LOSSES[loss](out)


@pytest.fixture
def run_batch(tiny_folder, cache_dir, tmp_path, monkeypatch):
    """The command in this process, on so many lines. Gives the results."""
    monkeypatch.setattr(batch, "use_one_heap", lambda: None)
    file = write(tmp_path / "config.yaml", [json.dumps({"models": {"m": str(tiny_folder)}})])

    def run(count, model, **flags):
        source = write(tmp_path / "in", [line(n, max_tokens=1) for n in range(count)])
        config = load_config((), {"cache_dir": str(cache_dir), "threads": "1"} | flags, str(file))
        batch.run(config, source, tmp_path / "out", model, None)
        return read(tmp_path / "out")

    level = (logger := logging.getLogger("tokenmill")).level
    yield run
    logger.setLevel(level)


@pytest.mark.parametrize("model", ["m", None])
@pytest.mark.slow
def test_a_resumed_batch_mixes_no_dtypes(run_batch, tmp_path, model):
    first = run_batch(1, model, dtype="fp32")
    with pytest.raises(ConfigError, match=r"as q8 on native.*--engine onnx --dtype fp32"):
        run_batch(3, model)
    assert read(tmp_path / "out") == first
    assert len(run_batch(3, model, engine="onnx", dtype="fp32")) == 3


@pytest.mark.parametrize("is_retrained", [False, True])
def test_nor_two_models_of_one_name(run_batch, tiny_folder, tmp_path, is_retrained):
    run_batch(1, "m")
    entry = {"source": str(tiny_folder), "system": "Rhyme."}
    if is_retrained:
        tiny.save_model(tmp_path / "other")
        entry = str(tmp_path / "other")
    (tmp_path / "config.yaml").write_text(json.dumps({"models": {"m": entry}}))
    with pytest.raises(ConfigError, match="weights or the system message of m have changed"):
        run_batch(2, "m")


def test_a_models_digest_is_worked_out_once(run_batch, monkeypatch):
    names, run_of = [], local.run_of
    monkeypatch.setattr(
        local, "run_of", lambda *given: names.append(given[0].name) or run_of(*given)
    )
    assert len({result["tokenmill"]["digest"] for result in run_batch(3, None)}) == 1
    assert names == ["m"]


def test_results_of_the_first_release_are_resumed(run_batch, tmp_path):
    response = {"status_code": 200, "request_id": "req_1", "body": {"model": "m"}}
    old = {
        "id": "batch_req_1_1_78e2dcb97d57a64d",
        "custom_id": "0",
        "response": response,
        "error": None,
    }
    write(tmp_path / "out", [json.dumps(old)])
    kept, new = run_batch(2, "m")
    assert (kept, new["custom_id"]) == (old, "1")
