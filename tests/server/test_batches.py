"""/v1/batches, through OpenAI's SDK."""

import errno
import io
import json
import random
import sys
import time
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import openai
import pytest

from tests import scripted
from tests.commands.shell import ROOT
from tests.commands.test_batch import line
from tests.in_process import serving
from tests.live import CHAT, bearer, running_server, wait_until
from tests.server.test_openapi import check_reply

COUNT = "one, two. three 🌾 four"


@pytest.fixture
def start(scripts_config, cache_dir, tmp_path, monkeypatch):
    monkeypatch.setattr("engines.registry.residents.open_model", scripted.open_model)
    monkeypatch.setattr("server.batch.job._TICK_SECONDS", 0.02)

    @contextmanager
    def started(**settings):
        config = json.dumps(json.loads(scripts_config) | settings)
        with serving(
            config=config, cache_dir=cache_dir, ready=False, data_dir=str(tmp_path)
        ) as own:
            yield own

    return started


def begin(server, lines, endpoint=CHAT, **options):
    file = server.client.files.create(file="\n".join(lines).encode(), purpose="batch")
    options = {"completion_window": "24h"} | options
    return server.client.batches.create(input_file_id=file.id, endpoint=endpoint, **options)


def once(server, batch, condition):
    return wait_until(lambda: condition(own := server.client.batches.retrieve(batch.id)) and own)


def ended(server, batch):
    return once(
        server, batch, lambda b: b.status not in ("validating", "in_progress", "cancelling")
    )


def results(server, file_id):
    """By their ids, of which none may repeat."""
    lines = server.client.files.content(file_id).content.splitlines() if file_id else []
    by_id = {(result := json.loads(text))["custom_id"]: result for text in lines}
    assert len(by_id) == len(lines)
    return by_id


def text_of(result):
    return result["response"]["body"]["choices"][0]["message"]["content"]


def test_each_line_gets_what_it_would_get_alone(start):
    with start(admin_keys=["other"]) as server:
        lines = [line(0), "", line(1, "City?", temprature=1), line("hot", temperature=9)]
        begun = begin(server, lines, metadata={"a": "b"})
        server.client.files.delete(begun.input_file_id)
        batch = ended(server, begun)
        openai.types.Batch.model_validate(batch.to_dict())
        check_reply(server.http.get("/v1/batches"), "/v1/batches")
        assert (batch.status, batch.model, batch.metadata) == ("completed", "m", {"a": "b"})
        assert batch.request_counts.to_dict() == {"total": 3, "completed": 2, "failed": 1}
        good, bad = (results(server, id_) for id_ in (batch.output_file_id, batch.error_file_id))
        assert {id_: text_of(own) for id_, own in good.items()} == {
            "0": COUNT,
            "1": '{"city": "Oslo"}',
        }
        assert good["1"]["response"]["ignored_fields"] == ["temprature"]
        assert bad["hot"]["response"]["status_code"] == 400
        usages = [own["response"]["body"]["usage"] for own in good.values()]
        assert batch.usage.output_tokens == sum(usage["completion_tokens"] for usage in usages)
        assert (
            server.http.get(f"/v1/batches/{batch.id}", headers=bearer("other")).status_code == 404
        )
        with pytest.raises(openai.ConflictError):
            server.client.batches.cancel(batch.id)


def test_other_endpoints_and_many_batches(start):
    question = {"type": "predicate", "instructions": "Is it?"}
    bodies = {
        "/v1/embeddings": {"model": "embeds", "input": "a"},
        "/v1/responses": {"model": "m", "input": "Count!"},
        "/v1/decisions": {"model": "m", "input": "a", "questions": [question]},
    }
    with start() as server:
        begun = [
            begin(server, [json.dumps([{"custom_id": 7, "url": url[3:], "body": body}])], url)
            for url, body in [*bodies.items()] * 2
        ]
        answers = [
            results(server, ended(server, b).output_file_id)[7]["response"]["body"] for b in begun
        ]
        assert [len(answers[0]["data"]), answers[1]["store"], len(answers[2]["answers"])] == [
            1,
            False,
            1,
        ]
        assert [b.id for b in server.client.batches.list(limit=4)] == [b.id for b in begun[::-1]]


def test_a_bad_file_fails_at_once_with_its_lines(start):
    lines = [line(1), "{", line(1), line(4, url="/v1/embeddings"), line(5, model="gpt-4o")]
    with start() as server:
        batch = ended(server, begin(server, lines))
        assert (batch.status, batch.output_file_id) == ("failed", None)
        assert [(error.line, error.code) for error in batch.errors.data] == [
            (2, "invalid_json_line"),
            (3, "duplicate_custom_id"),
            (4, "invalid_url"),
            (5, "model_not_found"),
        ]
        for text, code in [
            ("[{", "invalid_file"),
            ("\n", "empty_file"),
            ("\n" * 200_001, "invalid_file"),
        ]:
            assert ended(server, begin(server, [text])).errors.data[0].code == code


@pytest.mark.parametrize("ending", ["cancelled", pytest.param("expired", marks=pytest.mark.slow)])
def test_a_batch_that_is_stopped_keeps_its_results(start, ending):
    lines = [line(n, "Count!" if n < 4 else "Endless!") for n in range(41)]
    with start(max_sequences=2) as server:
        server.post(model="m").raise_for_status()
        batch = begin(server, lines, completion_window="1d" if ending == "cancelled" else "3s")
        if ending == "cancelled":
            once(server, batch, lambda own: own.request_counts.completed)
            assert server.client.batches.cancel(batch.id).status == "cancelling"
        batch = ended(server, batch)
        good, bad = (results(server, id_) for id_ in (batch.output_file_id, batch.error_file_id))
        assert (batch.status, len(good | bad), len(good) + len(bad)) == (ending, 41, 41)
        assert {own["error"]["code"] for own in bad.values()} == {f"batch_{ending}"}
        wait_until(lambda: not server.metric("running_sequences"))


def test_a_batch_stands_still_while_anybody_waits(start, scripts_config):
    def written():
        return server.metric("completion_tokens_total", model="m")

    source = json.loads(scripts_config)["models"]["m"]
    with start(models={"m": source, "other": {"source": source, "context": 30_000}}) as server:
        server.post(model="other").raise_for_status()
        begin(server, [line(n, "Endless!") for n in range(40)])
        wait_until(written)
        assert server.text("Count!", model="m", max_tokens=99) == COUNT  # All slots were taken.
        with server.chat("Endless!", model="other", max_tokens=None, stream=True) as stream:
            wait_until(lambda: not server.metric("running_sequences", model="m"))
            time.sleep(0.05)  # Its last step is counted a moment later.
            before = written()
            assert len(list(islice(stream, 50))) == 50 and written() == before
        wait_until(lambda: written() > before)


@pytest.mark.slow
def test_a_batch_gives_up_its_model_for_one_that_does_not_fit_beside_it(start, tiny_folder):
    own = {"source": str(tiny_folder), "context": 512, "dtype": "fp32"}
    with start(
        models={"m": own, "other": own | {"max_sequences": 15}}, max_memory="2.2MB"
    ) as server:
        batch = begin(server, [line(n, max_tokens=300, ignore_eos=True) for n in range(4)])
        assert not once(server, batch, lambda own: own.status != "validating").errors
        wait_until(lambda: server.metric("completion_tokens_total", model="m"), 20)
        server.post(model="other").raise_for_status()
        assert "Unloaded m, to make room" in server.log
        assert ended(server, batch).request_counts.completed == 4


@pytest.mark.slow
def test_a_batch_waits_for_a_server_with_its_model(start, scripts_config):
    source = json.loads(scripts_config)["models"]["m"]
    with start() as server:
        batch = begin(server, [line(0), line(1, "Endless!")])
        once(server, batch, lambda own: own.request_counts.completed)
    with start(models={"another": source}) as server:
        waiting = once(server, batch, lambda own: own.errors)
        assert (waiting.status, waiting.errors.data[0].code) == ("in_progress", "model_not_found")
    with start(models={"m": {"source": source, "system": "Rhyme."}}) as server:
        once(server, batch, lambda own: own.errors.data[0].code == "mixed_results")
    with start() as server, start() as second:
        once(server, batch, lambda own: not own.errors)
        for own in (server, second):
            own.http.post(f"/v1/batches/{batch.id}/cancel")
        batch = ended(server, batch)
        assert [*results(second, batch.output_file_id), *results(second, batch.error_file_id)] == [
            *"01"
        ]


@pytest.mark.parametrize("cause", ["storage_full", "storage_failed"])
@pytest.mark.slow
def test_a_batch_waits_for_room_and_goes_on(start, monkeypatch, cause):
    monkeypatch.setattr("server.batch.worker._IDLE_SECONDS", 0.2)
    opened, is_full = Path.open, cause == "storage_failed"

    class Filling(io.BufferedRandom):
        def write(self, text):
            if is_full and self.tell() > 5000:
                super().write(text[:9])
                self.flush()
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(text)

    def filling(path, mode="r", *more, **options):
        return (
            Filling(io.FileIO(path, "a+"))
            if mode == "a+b"
            else opened(path, mode, *more, **options)
        )

    monkeypatch.setattr(Path, "open", filling)
    with start(max_data_size="400KB") as server:
        other = server.client.files.create(file=bytes(250_000 * (not is_full)), purpose="batch")
        batch = begin(server, [line(n, max_tokens=4) for n in range(200)])
        assert once(server, batch, lambda own: own.errors).errors.data[0].code == cause
        server.client.files.delete(other.id)
        is_full = False
        batch = ended(server, batch)
        assert (batch.status, batch.errors) == ("completed", None)
        assert len(results(server, batch.output_file_id)) == 200


@pytest.mark.slow
def test_after_five_kills_each_result_is_there_once(scripts_config, cache_dir, tmp_path):
    def started():
        env = {"TOKENMILL_DATA_DIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
        program = [sys.executable, "-m", "tests.scripted"]
        return running_server(
            config=scripts_config, cache_dir=cache_dir, env=env, program=program, ready=False
        )

    rng, count = random.Random(0), 3000
    lines = [line(n, temperature=9 * (n % 50 == 0)) for n in range(count)]
    batch, done = None, []
    for _ in range(5):
        with started() as server:  # Leaving it sends SIGKILL.
            batch = batch or begin(server, lines)
            mark = rng.randrange(1, 200) + (done[-1] if done else 0)
            reached = once(
                server, batch, lambda own, mark=mark: own.request_counts.completed >= mark
            )
            done.append(reached.request_counts.completed)
            time.sleep(rng.random() / 4)
    with started() as server:
        assert server.client.batches.retrieve(batch.id).status == "in_progress"
        batch = ended(server, batch)
        good, bad = (results(server, id_) for id_ in (batch.output_file_id, batch.error_file_id))
    assert sorted(map(int, bad)) == list(range(0, count, 50))
    assert sorted(map(int, [*good, *bad])) == list(range(count))
    assert set(map(text_of, good.values())) == {COUNT}
