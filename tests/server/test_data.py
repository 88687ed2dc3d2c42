"""Files and responses in the data folder: who sees them, for how long, and what stays on disk."""

import asyncio
import json
import sqlite3
import stat
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import openai
import pytest

from engines.errors import RequestError
from engines.prompts.conversation import Document, FoundTool, Image, Message, ToolCall
from server.apis.openai.responses.store import ResponseStore
from server.data.database import Database
from server.http.wire import IGNORED_FIELDS_HEADER
from tests import scripted
from tests.in_process import serving
from tests.live import bearer, user, wait_until
from tests.server.test_openapi import check_reply
from tests.server.test_refusals import refusal

FILES, RESPONSES = "/v1/files", "/v1/responses"
SECRET = "The safe opens at 7-4-1."


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def start(scripts_config, cache_dir, folder, monkeypatch):
    monkeypatch.setattr("engines.registry.residents.open_model", scripted.open_model)

    @contextmanager
    def started(**settings):
        config = json.dumps(json.loads(scripts_config) | settings)
        with serving(config=config, cache_dir=cache_dir, ready=False, data_dir=str(folder)) as own:
            yield own

    return started


def upload(server, content=b"a", headers=None, **fields):
    return server.http.post(FILES, files={"file": ("a.txt", content)}, data=fields, headers=headers)


def respond(server, headers=None, **fields):
    body = {"model": "m", "input": SECRET, "max_output_tokens": 2} | fields
    return server.http.post(RESPONSES, json=body, headers=headers)


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_files_as_the_sdk_calls_them(start):
    with start() as server:
        files, expiry = server.client.files, {"anchor": "created_at", "seconds": 3600}
        first = files.create(
            file=("..\\水/a.html", b"<b>\xff"), purpose="batch", expires_after=expiry
        )
        assert (first.filename, first.bytes, first.expires_at) == (
            "a.html",
            4,
            first.created_at + 3600,
        )
        ids = [first.id, *(files.create(file=b"", purpose="user_data").id for _ in range(4))]
        assert files.retrieve(first.id) == first
        download = files.content(first.id)
        assert download.content == b"<b>\xff"
        assert download.response.headers["content-type"] == "application/octet-stream"
        assert [file.id for file in files.list(limit=2, order="asc")] == ids
        assert [file.id for file in files.list(purpose="batch")] == ids[:1]
        for headers in ({}, {"anthropic-version": "2023-06-01"}):
            check_reply(server.http.get(FILES, headers=headers), FILES)
            check_reply(
                server.http.get(f"{FILES}/{first.id}", headers=headers), FILES + "/{file_id}"
            )
        assert [files.delete(file.id).id for file in files.list(limit=2)] == ids[::-1]
        with pytest.raises(openai.NotFoundError):
            files.content(first.id)
        assert refusal(server.http.post(FILES, files={"other": b""}))[2] == "file"
        too_long = upload(server, **{"expires_after[seconds]": "99999999"})
        assert refusal(too_long)[2] == "expires_after.seconds"


def test_it_outlasts_a_restart_and_is_one_keys_and_this_users(start, folder):
    ours, theirs = bearer("ours"), bearer("theirs")
    with start(admin_keys=["ours", "theirs"]) as server:
        file, response = upload(server, headers=ours).json(), respond(server, ours).json()
    with start(admin_keys=["ours", "theirs"]) as server:
        for path, stored in [(FILES, file), (RESPONSES, response)]:
            for method in ("GET", "DELETE"):
                assert (
                    server.http.request(
                        method, f"{path}/{stored['id']}", headers=theirs
                    ).status_code
                    == 404
                )
            assert server.http.get(f"{path}/{stored['id']}", headers=ours).json() == stored
        assert server.http.get(FILES, headers=theirs).json()["data"] == []
        attached = user([{"type": "input_file", "file_id": file["id"]}])
        for fields in ({"previous_response_id": response["id"]}, {"input": attached}):
            assert [respond(server, key, **fields).status_code for key in (ours, theirs)] == [
                200,
                404,
            ]
    assert b"ours" not in on_disk(folder)
    if sys.platform != "win32":
        assert not any(stat.S_IMODE(p.stat().st_mode) & 0o077 for p in [folder, *folder.rglob("*")])


def test_nothing_is_written_unless_it_is_stored_and_nothing_stays_once_deleted(start, folder):
    with start() as server:
        assert respond(server, store=False).is_success and server.post(model="m").is_success
        for path in (FILES, "/v1/batches", f"{RESPONSES}/resp_1", "/v1/batches/batch_1/cancel"):
            for method in ("GET", "POST", "DELETE"):
                server.http.request(method, path)
        assert not folder.exists()
        stored = [(RESPONSES, respond(server, input=SECRET * n)) for n in (1, 200)]
        stored.append((FILES, upload(server, SECRET.encode())))
        for path, response in stored:
            assert SECRET.encode() in on_disk(folder)
            server.http.delete(f"{path}/{response.json()['id']}").raise_for_status()
        assert SECRET.encode() not in on_disk(folder)


def test_what_expires_leaves_the_disk(start, folder, monkeypatch):
    monkeypatch.setattr("server.batch.worker._IDLE_SECONDS", 0.05)
    with start(keep_data_time="0.3s") as server:
        paths = [f"{FILES}/{upload(server, SECRET.encode()).json()['id']}"]
        paths.append(f"{RESPONSES}/{respond(server).json()['id']}")
        wait_until(lambda: all(server.http.get(path).status_code == 404 for path in paths))
        wait_until(lambda: SECRET.encode() not in (folder / "data.sqlite3").read_bytes())
        wait_until(lambda: not any((folder / "files").iterdir()))


def test_files_past_a_limit_are_refused_and_none_is_dropped(start, folder):
    with start(max_data_size="400KB", max_file_size="200KB") as server:
        assert "max_file_size" in upload(server, bytes(200_001)).text
        kept = upload(server, bytes(200_000)).json()
        assert refusal(upload(server, bytes(200_000))) == (400, "storage_full", "file")
        assert [path.name for path in (folder / "files").iterdir()] == [kept["id"]]
        assert respond(server).json()["store"]


@pytest.mark.parametrize("fault", ["a file", "damaged", "newer"])
def test_a_folder_that_cannot_be_used_fails_only_those_who_ask_for_it(start, folder, fault):
    path = folder if fault == "a file" else folder / "data.sqlite3"
    path.parent.mkdir(exist_ok=True)
    if fault == "newer":
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA user_version = 2")
    else:
        path.write_text("Something else. " * 99)
    before = path.read_bytes()
    with start() as server:
        usual = respond(server)
        assert (usual.json()["store"], usual.headers[IGNORED_FIELDS_HEADER]) == (False, "store")
        for response in (respond(server, store=True), upload(server)):
            assert (response.status_code, "data_dir" in response.text) == (503, True)
    assert path.read_bytes() == before


def put(database, owner, id_, *parts):
    asyncio.run(
        ResponseStore(database, owner).put({"id": id_}, [Message("", "user", [p]) for p in parts])
    )


def turns(database, owner, id_):
    return asyncio.run(ResponseStore(database, owner).messages(id_))[0]


def test_responses_make_room_at_the_cost_of_the_key_that_has_most(folder):
    database = Database(folder, 4 * 400_000, None)
    put(database, "other", "0", "old")
    for id_ in "abc":
        put(database, "", id_, id_ * 150_000)
    with pytest.raises(RequestError, match="max_data_size"):
        put(database, "", "d", "d" * 500_000)
    assert [turns(database, *at)[0].text[0] for at in [("other", "0"), ("", "b"), ("", "c")]] == [
        *"obc"
    ]
    with pytest.raises(RequestError, match="no response"):
        turns(database, "", "a")


def test_responses_share_their_turns_and_keep_the_newest_images(folder, monkeypatch):
    monkeypatch.setattr("server.apis.openai.responses.store._ATTACHED_BYTES", 250_000)
    database, said = Database(folder, 2**30, None), [f"{n} " * 500 for n in range(40)]
    for count in range(1, 41):
        put(database, "", str(count), *said[:count])
    assert len(on_disk(folder)) < 4 * len("".join(said))
    for count in range(1, 40):
        asyncio.run(ResponseStore(database, "").delete(str(count)))
    assert [message.text for message in turns(database, "", "40")] == said
    asyncio.run(ResponseStore(database, "").delete("40"))
    assert asyncio.run(database.read(lambda items: items.sizes(("response", "turn")))) == {"": 0}
    put(database, "", "images", *(Image("", letter * 100_000) for letter in "abc"))
    assert [(m.images[0].source or " ")[0] for m in turns(database, "", "images")] == [*"  c"]


def test_what_version_1_stored_opens_whole(start, folder):
    (folder / "files").mkdir(parents=True)
    stored = json.loads(Path(__file__).with_name("data_version_1.json").read_text("utf-8"))
    with closing(sqlite3.connect(folder / "data.sqlite3")) as connection:
        connection.executescript("\n".join(stored["database"]))
    for name, content in stored["files"].items():
        (folder / "files" / name).write_bytes(content.encode())
    field = "previous_response_id"
    parts = [
        "a",
        Image(field, "AA", "input_image", True),
        Document(field, None, "file", "n", file_id="f"),
    ]
    assert turns(Database(folder, 2**30, None), "", "resp_1") == [
        Message("input", "user", [*parts, "long " * 900], calls=[]),
        Message("input", "assistant", [], "Hm.", [ToolCall("f", {"a": 1}, "c")]),
        Message("input", "tool", [FoundTool("g", {"type": "function"})], calls=[], call_id="c"),
    ]
    with start() as server:
        [batch] = server.client.batches.list()
        batch = wait_until(
            lambda: (b := server.client.batches.retrieve(batch.id)).completed_at and b
        )
        results = server.client.files.content(batch.output_file_id).text
        assert [json.loads(line)["custom_id"] for line in results.splitlines()] == ["done", "left"]
        assert server.client.files.retrieve(batch.input_file_id).filename == "in.jsonl"


def test_a_reader_is_not_refused_while_the_first_writer_makes_the_tables(tmp_path):
    with closing(sqlite3.connect(tmp_path / "data.sqlite3", isolation_level=None)) as writer:
        writer.execute("PRAGMA auto_vacuum = FULL")  # The file is no longer empty.
        writer.execute("BEGIN IMMEDIATE")
        reading = Database(tmp_path, 2**20, None).read(lambda items: items.has("file-1"))
        assert asyncio.run(reading) is False
