"""Where Ray's gateway sends requests. `tests/ray` has the real cluster."""

import pickle
from collections import Counter
from itertools import count

import pytest

from engines.errors import ContextLengthError, WrongTaskError, invalid_value
from server.ray.placement import Placement, Wishes
from server.ray.prefixes import Holders, Prefixes

SYSTEM = "Be brief, and use the tools. " * 100


class Cluster:
    def __init__(self, slots=16):
        self.holders, self.placement, self.slots = Holders(), Placement(), slots
        self.has_data, self.ids, self.open = dict.fromkeys("ab", True), count(), []

    def send(self, body, owner="", needs_data=False):
        prefixes, holders = Prefixes.of(body, owner), self.holders
        wishes = Wishes(
            self.slots, needs_data, holders.continued(prefixes), holders.shared(prefixes), True
        )
        best = self.placement.ranked(self.has_data, wishes)[0]
        self.open.append(id_ := str(next(self.ids)))
        self.placement.place(id_, best, wishes)
        holders.note(prefixes, best)
        return best

    def finish(self):
        while self.open:
            self.placement.release(self.open.pop())


def turns(agent, length):
    said = [("user", f"Task {agent}.\nStep {n}.") for n in range(length)]
    return [turn for own in said for turn in (own, ("assistant", "Done."))][:-1]


def chat(agent, length):
    said = [("system", SYSTEM), *turns(agent, length)]
    return {"messages": [{"role": role, "content": text} for role, text in said]}


def claude_code(agent, length):
    """It changes its first line and moves its cache marker with each request."""
    *earlier, (_, last) = turns(agent, length)
    marked = [{"type": "text", "text": last, "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    messages = [{"role": role, "content": text} for role, text in earlier]
    system = [f"x-anthropic-billing-header: cch={agent}{length};", SYSTEM]
    return {
        "system": [{"type": "text", "text": text} for text in system],
        "messages": [*messages, {"content": marked, "role": "user"}],
    }


def responses(agent, length):
    return {"instructions": SYSTEM, "input": chat(agent, length)["messages"][1:]}


def raw(agent, length):
    lines = "".join(f"{role}: {text}\n" for role, text in turns(agent, length))
    return {"prompt": f"{SYSTEM}\n{lines}assistant:"}


@pytest.mark.parametrize("body", [chat, claude_code, responses, raw])
def test_agents_with_one_system_prompt_are_spread_and_then_stay(body):
    cluster = Cluster()
    homes = {agent: cluster.send(body(agent, 1)) for agent in range(8)}
    assert Counter(homes.values()) == {"a": 4, "b": 4}
    for length in range(2, 6):
        cluster.finish()
        for agent in sorted(homes, key=homes.get, reverse=length % 2):  # Against the loads.
            assert cluster.send(body(agent, length)) == homes[agent]


def test_a_conversation_leaves_a_full_replica_and_stays_where_it_went():
    cluster = Cluster(slots=2)
    home = cluster.send(chat(0, 1))
    assert cluster.send(chat(0, 2)) == home
    assert (other := cluster.send(chat(0, 3))) != home
    cluster.finish()
    assert cluster.send(chat(0, 4)) == other


def test_an_idle_cluster_takes_turns_unless_a_replica_has_read_a_long_start():
    def alone(text):
        cluster.finish()
        return cluster.send({"messages": [{"role": "user", "content": text}]})

    cluster = Cluster()
    assert [alone(f"Hello.\nQuestion {n}?") for n in range(4)] == list("abab")
    assert len({alone(f"{SYSTEM}\nQuestion {n}?") for n in range(4)}) == 1


@pytest.mark.parametrize(
    "body", [{"instructions": SYSTEM, "input": "{}?"}, {"system": SYSTEM, "prompt": "{}?"}]
)
def test_single_questions_under_one_system_prompt_are_spread(body):
    cluster = Cluster()
    asked = ({key: text.format(n) for key, text in body.items()} for n in range(8))
    assert Counter(map(cluster.send, asked)) == {"a": 4, "b": 4}


def test_a_stored_response_is_followed_by_its_id_and_only_by_its_key():
    cluster = Cluster()
    cluster.holders.note_response("mine", "resp_1", "b")
    body = {"previous_response_id": "resp_1", "input": "More."}
    assert [cluster.send(body, "mine") for _ in range(3)] == list("bbb")
    assert cluster.send(body, "other") == "a"


def test_what_needs_the_data_goes_only_where_it_is_unless_it_is_nowhere():
    cluster = Cluster(slots=1)
    cluster.has_data["a"] = False
    assert {cluster.send(chat(n, 1), needs_data=True) for n in range(4)} == {"b"}
    del cluster.has_data["b"]
    assert cluster.send(chat(0, 1), needs_data=True) == "a"


def test_the_end_of_a_first_try_does_not_release_the_second():
    placement, both = Placement(), {"a": True, "b": True}
    placement.place("request", "b", Wishes())
    placement.place("request", "a", Wishes())
    placement.release("request", only_from="b")
    assert placement.ranked(both, Wishes()) == ["b", "a"]


def test_the_table_forgets_the_least_recently_used(monkeypatch):
    monkeypatch.setattr("server.ray.prefixes._MOST_PREFIXES", 50)
    holders = Holders()
    for agent in range(100):
        holders.note(Prefixes.of(chat(agent, 1), ""), "a")
    found = [bool(holders.continued(Prefixes.of(chat(agent, 2), ""))) for agent in (0, 99)]
    assert found == [False, True]


def test_a_body_of_endless_values_is_read_only_in_part():
    nested = {"questions": [[[1]]] * 500_000}
    assert Prefixes.of(nested, "") == Prefixes.of(nested | {"questions": [[[1]]] * 400_000}, "")


@pytest.mark.parametrize(
    "error",
    [ContextLengthError(9, 8), WrongTaskError("No.", "rerank", "Try."), invalid_value("n", "no")],
)
def test_a_refusal_passes_between_processes_whole(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
