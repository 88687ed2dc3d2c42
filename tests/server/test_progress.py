"""What a slow reply shows while it works: progress, timings, slots and keep-alives."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from engines.generation import activity
from server.http.wire import IGNORED_FIELDS_HEADER
from tests import scripted
from tests.in_process import serving
from tests.live import CHAT, events_of, user, wait_until
from tests.server.test_openapi import check_reply

TEXT = "/v1/completions"


def body_for(route, text, **fields):
    prompt = {"messages": user(text)} if route == CHAT else {"prompt": text}
    return {"model": "m", "max_tokens": 4, "ignore_eos": True, **prompt, **fields}


@pytest.fixture
def gate(monkeypatch):
    """Each release lets one step run."""
    steps, forward = threading.Semaphore(0), scripted.ScriptedRunner.forward
    monkeypatch.setattr(
        scripted.ScriptedRunner, "forward", lambda *own: steps.acquire(timeout=60) and forward(*own)
    )
    yield steps
    steps.release(10**5)


@pytest.mark.parametrize("route", [CHAT, TEXT])
@pytest.mark.parametrize("n", [1, 2])
def test_progress_runs_from_the_cache_to_the_whole_prompt(played, route, n):
    played.http.post(route, json=body_for(route, f"{n} " + "a " * 100))
    body = body_for(route, f"{n} " + "a " * 900, n=n, temperature=0)
    asked = {"stream": True, "return_progress": True, "stream_options": {"include_usage": True}}
    check_reply(response := played.http.post(route, json=body | asked), route)
    *events, last = events_of(response)
    steps = [event["prompt_progress"] for event in events if "prompt_progress" in event]
    counts, timings = [step["processed"] for step in steps], last["timings"]
    assert counts == sorted(set(counts)) and len(counts) > 2
    assert {(step["total"], step["cache"]) for step in steps} == {(counts[-1], counts[0])}
    assert counts[-1] == last["usage"]["prompt_tokens"] == timings["cache_n"] + timings["prompt_n"]
    assert timings["cache_n"] == counts[0] > 100 and timings["predicted_n"] == 4 * n
    assert steps[-1]["time_left_ms"] == 0
    assert not any("timings" in event for event in events)


@pytest.mark.parametrize("route", [CHAT, TEXT])
def test_timings_end_every_reply_and_come_with_each_token_if_asked(played, route):
    def post(**fields):
        return played.http.post(route, json=body_for(route, "Count!", **fields))

    whole = post(return_progress=True)
    assert whole.headers[IGNORED_FIELDS_HEADER] == "return_progress"
    timings = whole.json()["timings"]
    assert timings["predicted_per_second"] == pytest.approx(4000 / timings["predicted_ms"])
    *events, last = events_of(post(stream=True))
    assert last["timings"]["predicted_n"] == 4
    assert not any({"timings", "prompt_progress"} & event.keys() for event in events)
    timed = events_of(post(stream=True, timings_per_token=True))
    assert all(event["timings"]["predicted_n"] for event in timed[1:])


def test_the_time_left_allows_for_slower_later_tokens(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(activity.time, "monotonic", lambda: now[0])
    costs = [0.01 * (1 + (n + 0.5) / activity.DOUBLING_POSITION) for n in range(5000)]
    own = activity.Activity(5000)
    own.begin(500)
    now[0] = sum(costs[500:1000])
    own.note_read(1000)
    monkeypatch.undo()
    assert own.reading.seconds_left == pytest.approx(sum(costs[1000:]))


def test_slots_show_counts_and_speeds_and_no_text(played, gate):
    def busy(state, key):
        check_reply(response := played.http.get("/slots", params={"model": "m"}), "/slots")
        assert "secret" not in response.text and "mill" not in response.text
        gate.release()
        return [slot for slot in response.json() if slot["state"] == state and slot[key]]

    body = body_for(CHAT, "secret " * 3000 + "Endless!", stream=True, max_tokens=10**4)
    with played.http.stream("POST", CHAT, json=body):
        [reading] = wait_until(lambda: busy("reading", "prompt_per_second"))
        [writing] = wait_until(lambda: busy("writing", "predicted_per_second"))
    assert 0 < reading["prompt_progress"]["processed"] < reading["n_prompt_tokens"]
    assert writing["next_token"][0]["n_decoded"] > 1
    wait_until(lambda: len(busy("idle", "model")) == scripted.ScriptedRunner.slots)


@pytest.mark.parametrize("route", ["chat", "generate"])
def test_ollamas_stream_has_empty_lines_while_it_loads_and_reads(
    scripts_config, cache_dir, monkeypatch, gate, route
):
    may_load = threading.Event()
    monkeypatch.setattr(
        "engines.registry.residents.open_model",
        lambda *given: may_load.wait(60) and scripted.open_model(*given),
    )
    config = json.dumps(json.loads(scripts_config) | {"keep_alive_time": 0.01})
    body = {"model": "m", "options": {"num_gpu": 1}}
    asked = {"messages": user("Count!")} if route == "chat" else {"prompt": "Count!"}
    with serving(config=config, ready=False, cache_dir=cache_dir) as server:
        loading = ThreadPoolExecutor(1).submit(server.http.post, f"/api/{route}", json=body)
        with server.http.stream("POST", f"/api/{route}", json=body | asked) as response:
            lines = map(json.loads, response.iter_lines())
            early = [next(lines), next(lines)]
            may_load.set()
            while IGNORED_FIELDS_HEADER not in early[-1]:
                early.append(next(lines))
            assert early[-1][IGNORED_FIELDS_HEADER] == "options.num_gpu"
            early.append(next(lines))
            gate.release(10**4)
            later = list(lines)
        assert loading.result().json()["done_reason"] == "load"

    def text(lines):
        return "".join(
            line.get("message", {}).get("content", line.get("response")) for line in lines
        )

    assert (text(early), text(later)) == ("", "one, two. three 🌾 four")
    assert sum(line["done"] for line in early + later) == 1 and later[-1]["done"]
