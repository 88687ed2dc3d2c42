import asyncio
import gc
import logging
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

import numpy as np
import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, HttpUrl, TypeAdapter, field_validator

import tokenmill
from engines.generation.engine import Engine
from tests import pdfs, vision
from tests.commands.shell import ROOT
from tests.live import SMOL, user, wait_until
from tokenmill._schemas import Exact

COUNT = "one, two. three 🌾 four"


class Place(BaseModel):
    city: str


@pytest.fixture
def load(scripts, cache_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return lambda name, **more: tokenmill.load(name, cache_dir=cache_dir, threads=1, **more)


@pytest.fixture
def model(load, player):
    with load(player) as loaded:
        yield loaded


def engines():
    return {thread for thread in threading.enumerate() if thread.name in ("engine", "tokenmill")}


def test_chat_stream_and_parse(model):
    reply = model.chat("Think!")
    assert (str(reply), reply.reasoning, reply.finish_reason) == ("So.", "Let me see now.", "stop")
    assert reply.prompt_tokens + reply.completion_tokens == reply.raw["usage"]["total_tokens"]
    assert len(pieces := list(model.stream(user("Count!")))) > 3
    assert "".join(pieces) == COUNT
    assert model.chat("Count!", stop=".", seed=np.int64(1), top_p=None).text == "one, two"
    assert model.chat("Hi", extra={"guided_choice": ["Hello"]}).text == "Hello"
    unlikely = model.chat("Count!", max_tokens=2, xtc_probability=1, xtc_threshold=0)
    assert unlikely.completion_tokens and "one" not in unlikely.text
    assert model.parse("City?", Place) == Place(city="Oslo")
    with pytest.raises(tokenmill.Error, match=r'got \["S", "Tell!"\]'):
        model.chat("Tell!", system="S")


class Open(BaseModel, extra="allow"):
    pass


@dataclass
class Invoice:
    place: Place
    total: Annotated[Decimal, Field(ge=0)]
    tax: Decimal
    link: HttpUrl
    paid: dict[int, bool]
    rest: Open


@pytest.mark.parametrize(
    "change",
    [
        {"other": 1},
        {"place": {"city": "Oslo", "other": 1}},
        {"tax": "12.50 on 3 March"},
        {"total": -1},
        {"link": "mailto:a@b.c"},
        {"paid": {"first": True}},
    ],
)
def test_a_shapes_schema_admits_only_what_the_shape_takes(change):
    adapter = TypeAdapter(Invoice)
    is_valid = Draft202012Validator(adapter.json_schema(schema_generator=Exact)).is_valid
    good = {"place": {"city": "Oslo"}, "total": 12.5, "link": "https://a.b", "paid": {"1": True}}
    good |= {"tax": "0.10", "rest": {"any": 1}}
    assert is_valid(good) and adapter.validate_python(good).total == Decimal("12.5")
    assert not is_valid(good | change)


@pytest.mark.slow
def test_a_module_that_hides_one_of_ours_is_named(shell):
    (shell.folder / "server.py").write_text("import tokenmill; tokenmill.load('a/b')")
    with shell.start("server.py", program=[sys.executable]) as program:
        assert b"server.py hides Tokenmill's own package" in program.communicate(timeout=60)[1]


@pytest.mark.slow
def test_a_thread_that_outlives_the_main_one_is_told_why(shell, tiny_folder):
    code = (
        "import sys, threading, tokenmill; model = tokenmill.load(sys.argv[1]); "
        "threading.Thread(target=lambda: [model.chat('Hi', max_tokens=1) for _ in range(999)])"
        ".start()"
    )
    with shell.start(tiny_folder, program=[sys.executable, "-c", code]) as program:
        errors = program.communicate(timeout=120)[1].decode()
    assert "Join the threads" in errors and "RuntimeError" not in errors


def test_many_prompts_run_together_and_keep_their_order(model, monkeypatch):
    crowds, step = [], Engine._step
    monkeypatch.setattr(Engine, "_step", lambda e: (crowds.append(e.occupancy[0]), step(e)))
    replies = model.chat_many(iter(["Count!", "Hi"] * 20))
    assert [reply.text for reply in replies] == [COUNT, "Hello there."] * 20
    assert max(crowds) > 1
    assert model.parse_many(["City?"] * 2, Place) == [Place(city="Oslo")] * 2
    assert model.chat_many([]) == []


def test_a_chat_runs_beside_an_open_stream(model):
    with closing(model.stream("Endless!")) as pieces:
        next(pieces)
        assert model.chat("Count!").text == COUNT
        assert model._session.client._service.traffic.is_busy()


def test_a_failure_may_stand_in_its_place(load, player):
    prompts = ["City?", "mill " * 200, "Count!"]
    with load(player, context=100) as model:
        first, long, _ = model.chat_many(prompts, return_errors=True)
        assert (first.text, long.code) == ('{"city": "Oslo"}', "context_length_exceeded")
        first, long, cut = model.parse_many(prompts, Place, return_errors=True, max_tokens=18)
        assert (first, str(long)[:11], type(cut)) == (Place(city="Oslo"), "prompts[1]:", type(long))
        with pytest.raises(tokenmill.Error, match=r"texts\[1\]"):
            model.classify(prompts, ["a", "b"])
        first, long, _ = model.classify(prompts, ["a", "b"], return_errors=True)
        assert (first.label in "ab", long.code) == (True, "context_length_exceeded")


def test_classify_gives_each_label_its_share(load, tiny_folder):
    with load(tiny_folder) as model:
        first, second = model.classify(iter(["A mill", "A river"]), ["wet", "dry", "odd"])
        assert first.probability == max(first.probabilities.values()) != second.probability
        assert sum(first.probabilities.values()) == pytest.approx(1)
        assert first.probabilities[str(first)] == first.probability
        assert model.classify("A mill", ["wet", "dry", "odd"]) == first
        assert model.classify("A mill", {"wet": "Of water", "dry": None, "odd": None}) != first
        assert model.classify("A mill", ["wet", "dry", "odd"], question="Is it?") != first
        with pytest.raises(TypeError, match="not one string"):
            model.classify(["a"], "wet, dry")


def test_files_go_with_the_last_message(model, tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdfs.pdf(pdfs.line("Mills")))
    with pytest.raises(tokenmill.Error, match=r"File: a.pdf]\\nMills.*File]\\nRivers.*Tell!"):
        model.chat("Tell!", files=[tmp_path / "a.pdf", b"Rivers"])


def test_old_prompts_do_not_pile_up_and_a_shared_one_stays(load, tiny_folder, monkeypatch):
    monkeypatch.setattr("server.client.local._MOST_IDLE_BYTES", 1)

    def computed(model, text):
        usage = model.chat(text, system="grain " * 100, max_tokens=1).raw["usage"]
        return usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]

    with load(tiny_folder, max_sequences=1) as model:
        cold, *warm = (computed(model, f"{n % 8} " + "mill " * 50) for n in range(9))
    assert cold > 2 * max(warm)
    assert warm[-1] > 50  # The first one's own part has gone.


def test_it_works_inside_an_event_loop_and_from_threads(model):
    async def cell():
        return model.chat("Count!").text

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: asyncio.run(cell()), range(3))) == [COUNT] * 3


def test_leaving_a_stream_or_a_failed_crowd_stops_the_work(model, caplog):
    caplog.set_level(logging.INFO, "tokenmill")
    for _ in model.stream("Endless!"):
        break
    wait_until(lambda: caplog.text.count("outcome=cancelled") == 1, 60)
    with pytest.raises(tokenmill.Error, match=r"^prompts\[1\]: "):
        model.chat_many(["Endless!", "Tell!"])
    wait_until(lambda: caplog.text.count("outcome=cancelled") == 2, 60)


def test_closing_or_dropping_a_model_frees_it(load, player):
    def count():
        return sum(type(each) is Engine for each in gc.get_objects())

    gc.collect()
    threads, before = engines(), count()
    model = load(player)
    next(stream := model.stream("Endless!"))
    with pytest.raises(tokenmill.Error) as _kept:  # As a notebook keeps its last error.
        model.chat("Tell!")
    assert count() == before + 1
    model.close()
    assert (engines(), count()) == (threads, before)
    for call in (lambda: list(stream), lambda: model.chat("Hi")):
        with pytest.raises(tokenmill.Error, match="closed"):
            call()
    model.close()
    assert "".join(load(player).stream("Count!")) == COUNT
    wait_until(lambda: engines() == threads, 60)


def test_errors_name_their_cause(model, load, player, tmp_path):
    class Capital(Place):
        @field_validator("city")
        @classmethod
        def _is_rome(cls, city):
            raise ValueError("only Rome")

    threads = engines()
    for code, words, call in [
        ("fetch_failed", "no folder .*absent", lambda: load(tmp_path / "absent")),
        ("invalid_setting", "name is empty", lambda: load("")),
        ("invalid_setting", "^dtype cannot be 'q9'", lambda: load(player, dtype="q9")),
        ("unsupported_model", "no engine can run", lambda: load(player, dtype="q4f16")),
        ("invalid_value", "temperature", lambda: next(model.stream("Hi", temperature=9))),
        ("reply_cut_off", "max_tokens", lambda: model.parse("City?", Place, max_tokens=2)),
        ("validation_failed", "only Rome", lambda: model.parse("City?", Capital)),
        ("wrong_kind_of_model", "no embedding model. Load a", lambda: model.embed("Hi")),
        ("unreadable_image", "a.png", lambda: model.chat("Hi", images=["a.png"])),
        ("unsupported_parameter", "cannot see", lambda: model.chat("Hi", images=[b"x"])),
    ]:
        with pytest.raises(tokenmill.Error, match=words) as caught:
            call()
        assert caught.value.code == code
    assert engines() == threads
    for words, call in {
        "'temperature'": lambda: model.chat("Hi", temprature=0),
        "'threads'": lambda: load(player, thread=1),
        "use chat_many": lambda: model.chat(["a", "b"]),
        "must be a type": lambda: model.parse("Hi", {"type": "object"}),
        "not one string": lambda: model.chat_many("ab"),
        "'stream' itself": lambda: model.chat("Hi", extra={"stream": True}),
    }.items():
        with pytest.raises(TypeError, match=words):
            call()


def test_losses_are_warned_of_at_the_callers_line(model, load, player):
    tools = {"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "required"}
    long = [*user("mill " * 99), {"role": "assistant", "content": "So."}, *user("Hi")]
    with load(player, context=64) as short:
        for words, call in [
            ("top_q", lambda: model.chat("Hi", extra={"top_q": 1})),
            ("top_q", lambda: list(model.stream("Hi", extra={"top_q": 1}))),
            ("extra.seed", lambda: model.chat("Hi", seed=1, extra={"seed": 2})),
            ("only the first", lambda: list(model.stream("Hi", extra={"n": 2}))),
            ("tool calls", lambda: list(model.stream("Call!", extra=tools))),
            ("dropped 2", lambda: list(short.stream(long, extra={"truncation": "auto"}))),
            ("cut off", lambda: list(short.stream("Endless!"))),
        ]:
            with pytest.warns(UserWarning, match=words) as caught:
                call()
            assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.slow
def test_it_sends_no_telemetry_and_leaves_the_programs_warnings_alone(shell, tiny_folder):
    del shell.environment["HF_HUB_DISABLE_TELEMETRY"]
    code = (
        "import sys, warnings, tokenmill; tokenmill.load(sys.argv[1]); "
        "from huggingface_hub import constants; "
        "print(constants.HF_HUB_DISABLE_TELEMETRY, 'PIL' in str(warnings.filters))"
    )
    assert shell.run(tiny_folder, program=[sys.executable, "-c", code])[0] == "True False\n"


@pytest.mark.slow
def test_images_reach_the_model_from_the_library_and_the_command(load, shell, tmp_path):
    folder, picture = vision.save_seeing(tmp_path / "sees", "qwen3_vl"), vision.picture((64, 64))
    picture.save(file := tmp_path / "a.png")
    with vision.seeing() as requests, load(folder) as model:
        reply = model.chat("Hi", images=[file])
        assert model.chat(user("Hi"), images=[file.read_bytes()]) == reply
        assert model.chat("Hi").text == "Nothing."
    assert [len(request.views) for request in requests] == [1, 1, 0]
    program = [sys.executable, "-m", "tests.vision"]
    assert shell.run("run", folder, "Hi", "--image", file, program=program)[0] == "A picture.\n"


def test_only_the_users_config_is_read(load, player, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").write_text("another: program's")
    (tmp_path / "tokenmill").mkdir()
    own = f"{{api_keys: [k], max_queue_length: 0, max_sequences: 1, models: {{own: '{player}'}}}}"
    (tmp_path / "tokenmill/config.yaml").write_text(own)
    with pytest.raises(tokenmill.Error, match=r"Did you mean own\?"):
        load("./own")
    with load("own") as model:
        assert [reply.text for reply in model.chat_many(["Count!"] * 3)] == [COUNT] * 3


def test_importing_it_imports_no_engine(shell):
    code = "import sys, tokenmill; print(*{'engines', 'numpy', 'pydantic'} & {*sys.modules})"
    assert shell.run(program=[sys.executable, "-c", code])[0] == "\n"


@pytest.mark.slow
def test_a_chat_imports_nothing_of_http(shell, tiny_folder):
    code = (
        "import sys, tokenmill; tokenmill.load(sys.argv[1]).chat('Hi', max_tokens=1); "
        "http = {'fastapi', 'starlette', 'sse_starlette', 'uvicorn', 'httpx', 'server.http'}; "
        "print(*http & {*sys.modules})"
    )
    assert shell.run(tiny_folder, program=[sys.executable, "-c", code])[0] == "\n"


@pytest.mark.slow
def test_a_program_ends_cleanly_in_the_middle_of_a_reply(shell, tiny_folder):
    code = (
        "import sys, tokenmill; model = tokenmill.load(sys.argv[1]); "
        "next(stream := model.stream('Hi', extra={'ignore_eos': True}))"
    )
    output, errors = shell.run(tiny_folder, program=[sys.executable, "-c", code])
    assert output + re.sub("Converting.*\n", "", errors) == ""


@pytest.mark.slow
def test_embedding_and_reranking(load):
    with load("sentence-transformers/all-MiniLM-L6-v2", engine="native") as model:
        vectors = model.embed(["A cat.", "A kitten.", "Tax law."] * 700)  # Over a server's limit.
        assert (vectors.shape, model.embed([]).shape) == ((2100, 384), (0, 384))
        assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2]
        np.testing.assert_allclose(model.embed("A cat."), vectors[0], atol=1e-5)
        with pytest.warns(UserWarning, match=r"cut .*\[1\]"):
            model.embed(["A cat.", "cat " * 3000], truncation="auto")
    with load("cross-encoder/ms-marco-MiniLM-L6-v2") as model:
        scores = model.rerank("What do cats eat?", ["Tax law.", "Cats eat fish.", "It rains."])
        assert np.argmax(scores) == 1
        with pytest.warns(UserWarning, match="cut"):
            model.rerank("Why?", ["cat " * 3000], truncation="auto")


def test_the_readmes_example(load, cache_dir, monkeypatch, capsys):
    """With a smaller model of the same family."""
    section = (ROOT / "README.md").read_text("utf-8").partition("## As a library")[2]
    [code] = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    for name, value in {"CACHE_DIR": cache_dir, "THREADS": 1, "CONTEXT": 512}.items():
        monkeypatch.setenv(f"TOKENMILL_{name}", str(value))
    exec(code.replace("HuggingFaceTB/SmolLM2-360M-Instruct", SMOL), {"__name__": "example"})
    assert re.search(r"(?s)Paris.*name='Ada.*\n.*name='Alan", capsys.readouterr().out)


def test_a_large_body_leaves_the_programs_interpreter_alone(model):
    gc.freeze()
    frozen = gc.get_freeze_count()
    gc.disable()
    try:
        with pytest.raises(tokenmill.Error, match="temperature"):
            model.chat("mill " * 60_000, temperature=9)
        assert not gc.isenabled()
    finally:
        gc.enable()
    assert gc.get_freeze_count() > frozen // 2
