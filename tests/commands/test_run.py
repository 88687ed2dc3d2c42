"""`run`, and the commands about a running server."""

import json
import re
import socket
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.live import CHAT, running_server, user, wait_until

slow = pytest.mark.slow  # Each command is a process.


def test_a_chat_in_a_terminal_with_no_server(shell, player):
    history = shell.folder / "state/tokenmill/history.jsonl"
    history.parent.mkdir(parents=True)
    earlier = [{"version": 1, "text": "Count!"}, {"version": 2, "text": "City?"}]
    history.write_text("".join(f"{json.dumps(line)}\n" for line in earlier) + "damaged\n")
    with shell.terminal("run", player, "--system", "Be brief.") as terminal:
        terminal.expect(r"\x1b\[\?2004h")
        terminal.type("x")  # The history is read once the editor has begun.
        terminal.expect("x")
        terminal.type("\x7f\x1b[A\r")
        terminal.expect(r"three 🌾 four\r\n\S*\[\d+ tokens, [\d.]+ tokens/s, first after")
        terminal.say('"""Tell!\r  two\r"""')
        terminal.expect(r'got \["Be brief.", "Count!", "one, [^"]*", "Tell!\\n  two"\]')
        terminal.say("/retry")
        terminal.expect(r'got \["Be brief.", "Count!", "one, [^"]*", "Tell!')
        terminal.say("Endless!")
        terminal.expect("mill mill")
        terminal.type("\x03")
        terminal.expect(r"\[stopped\]")
        terminal.say("Paint!")
        terminal.expect(r"a\]0;titleb")
        terminal.say("/retry")
        terminal.expect(r"a\]0;titleb")
        terminal.say("/cleer")
        terminal.expect("/cleer is no command")
        terminal.say("/image absent.png")
        terminal.expect("error: Cannot read the image 'absent.png'")
        terminal.say(f"/image {__file__}")
        terminal.say("Hi")
        terminal.expect("What was attached goes again with /retry")
        terminal.say("/clear")
        terminal.say("/system Be long.")
        terminal.say("Tell!\x1b\rb\x1b[200~\rpasted\x1b[201~")
        terminal.expect(r'got \["Be long.", "Tell!\\nb\\npasted"\]')
        terminal.say("/bye")
        assert terminal.status() == 0
    assert json.loads(history.read_text().splitlines()[-1]) == {"version": 1, "text": "/bye"}


@slow
def test_history_is_private_and_can_be_left_off(shell, server):
    history = shell.folder / "state/tokenmill/history.jsonl"
    for arguments, is_saved in [(("run", "served", "--no-history"), False), (("chat",), True)]:
        with shell.terminal(*arguments) as terminal:
            terminal.say("Think!")
            terminal.expect(r"\x1b\[2m[\s\S]*So\.")
            terminal.expect(r"\x1b\[\?2004h")
            terminal.type("\x04")
            assert terminal.status() == 0
        assert history.exists() == is_saved
    assert history.stat().st_mode & 0o077 == 0


@slow
def test_a_prompt_in_a_terminal_gets_one_reply(shell, server):
    with shell.terminal("run", "served", "Endless!") as terminal:
        terminal.expect("mill mill")
        terminal.type("\x03")
        assert terminal.status() == 130
    wait_until(lambda: server.metric("requests_total", outcome="cancelled") == 1)


@slow
def test_pipes_carry_one_message_and_the_reply_alone(shell, server):
    assert shell.run("run", "served", piped=b"Count!\n") == ("one, two. three 🌾 four\n", "")
    assert shell.run("run", "served", "Think!")[0] == "So.\n"
    assert shell.run("run", "served", "Paint!")[0] == "a\x1b]0;title\x07b\n"
    line = shell.failure("run", "served", "Tell!", "--system", "S", "me", piped=b"/bye\nb\n")
    assert r'got ["S", "Tell! me\n\n/bye\nb"]' in line
    with shell.start("run", "served", "Endless!") as process:
        process.stdin.close()
        assert process.stdout.read(4) == b"mill"
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (141, b"")


@slow
def test_a_schema_is_kept_and_json_that_is_cut_is_a_failure(shell, server):
    schema = json.dumps({"properties": {"city": {"const": "Rome"}}, "required": ["city"]})
    (shell.folder / "s.json").write_text(schema)
    for given in (schema, "s.json"):
        output, _ = shell.run("run", "served", "City?", "--schema", given)
        assert json.loads(output) == {"city": "Rome"}
    assert "requird" in shell.run("run", "served", "City?", "--schema", '{"requird": []}')[1]
    cut = ("--schema", schema, "--max-tokens", 3)
    assert "incomplete" in shell.failure("run", "served", "City?", *cut)


@slow
@pytest.mark.parametrize(
    ("arguments", "piped", "words"),
    [
        ((), b" \n", "nothing to ask"),
        ((), b"\xff\xd8", "--image"),
        (("Hi", "--schema", "{"), b"", "not JSON"),
        (("Hi", "--schema", "absent.json"), b"", "Cannot read --schema"),
        (("Hi", "--image", __file__), b"", "cannot see images"),
        (("Hi", "--temperature", "9"), b"", "temperature"),
        (("Hi", "--url", "localhost:0", "--dtype", "q4"), b"", "Drop --url"),
    ],
)
def test_bad_input_names_its_remedy(shell, server, arguments, piped, words):
    assert words in shell.failure("run", "served", *arguments, piped=piped)


@slow
def test_another_model_never_answers_for_the_one_named(shell, server, player):
    assert shell.run("run", player, "Hi")[0] == "Hello there.\n"
    assert server.metric("completion_tokens_total") == 0


@slow
def test_a_silent_program_on_the_port_counts_as_no_server(shell, player):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        assert shell.run("run", player, "Hi", "--port", port)[0] == "Hello there.\n"


@slow
def test_ps_stop_and_rm_follow_the_server(shell, server):
    assert re.fullmatch(
        r"NAME .*\nserved +loaded +native +q8 +cpu +\d+ +\d+ MB +in 60 min\n", shell.run("ps")[0]
    )
    assert "not served" in shell.failure("stop", "other")
    endless = {"model": "served", "messages": user("Endless!"), "stream": True}
    with server.http.stream("POST", CHAT, json=endless):
        assert "Nothing was removed" in shell.failure("rm", "served")
        assert "is busy" in shell.run("stop", "served")[0]
    wait_until(lambda: server.models()["served"].state == "unloaded")
    assert shell.run("stop", "served")[0] == "served was not loaded.\n"
    server.load("served")
    assert shell.run("stop", "served")[0] == "Unloaded served.\n"
    assert len(shell.run("ps")[0].splitlines()) == 1
    assert "tokenmill serve" in shell.failure("ps", "--port", 0)


@slow
def test_list_shows_what_is_stored_until_rm_unloads_and_deletes_it(shell, server, player):
    (shell.folder / "config.yaml").write_text(f"models: {{served: '{player}', gone: ./gone}}")
    assert re.search(
        r"served +path +1 MB +q8 1 MB +yes\ngone +path +- +- +no\n", shell.run("list")[0]
    )
    output, errors = shell.run("rm", "gone", "served", status=1)
    assert re.match("Unloaded served from the server.*\nRemoved", output)
    assert "Nothing is stored for gone" in errors
    assert server.models()["served"].state == "unloaded"
    assert re.search(r"served +path +1 MB +- +yes\n", shell.run("list")[0])


@slow
def test_a_server_that_wants_a_key_is_told_of(shell, player, cache_dir):
    with running_server(player, key="k", cache_dir=cache_dir) as keyed:
        port = ("--port", keyed.url.rpartition(":")[2])
        assert "--api-key, or --local" in shell.failure("run", player, "Hi", *port)
        assert "needs --api-key" in shell.run("rm", player, *port)[0]
        assert str(player) in shell.run("ps", *port, "--api-key", "k")[0]


@slow
def test_an_unknown_name_gets_the_nearest(shell, player):
    (shell.folder / "config.yaml").write_text(f"models: {{miller: '{player}'}}")
    assert shell.failure("run", "./miler", "Hi").endswith("Did you mean miller?")


@slow
def test_models_fails_for_a_named_model_that_cannot_run(shell, player):
    assert "./absent cannot run" in shell.failure("models", player, "./absent")


@slow
def test_the_version(shell):
    assert shell.run("--version")[0] == f"tokenmill {version('tokenmill')}\n"


@slow
def test_a_history_that_cannot_be_saved_is_told_of_once(shell, server):
    (shell.folder / "state").write_text("No folder.")
    with shell.terminal("run", "served") as terminal:
        terminal.say("Hi")
        terminal.say("/bye")
        assert terminal.status() == 0
    assert terminal.screen.count(b"history is not saved") == 1


@slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is full")
def test_output_that_cannot_be_written_is_one_error_line(shell, server):
    with (
        Path("/dev/full").open("wb") as full,
        shell.start("run", "served", "Hi", stdout=full) as run,
    ):
        _, errors = run.communicate(b"", timeout=60)
    assert (run.returncode, errors) == (1, b"error: [Errno 28] No space left on device\n")


@slow
def test_a_chat_outlives_its_server(shell, tiny_folder, cache_dir):
    with (
        running_server(tiny_folder, cache_dir=cache_dir) as running,
        shell.terminal("chat", "--url", running.url) as terminal,
    ):
        terminal.expect("Chatting with")
        running.process.kill()
        terminal.say("Hi")
        terminal.expect("The server went away")
        terminal.say("/bye")
        assert terminal.status() == 0


def test_a_file_goes_with_the_prompt(shell, server):
    (shell.folder / "notes.txt").write_text("City?")
    assert (
        shell.run("run", "served", "Well?", "--file", "notes.txt")[0].strip() == '{"city": "Oslo"}'
    )
