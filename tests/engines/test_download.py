"""Downloads from a stand-in for the Hugging Face Hub that has faults."""

import ast
import hashlib
import random
from pathlib import Path

import pytest

from engines.errors import FetchError
from engines.files import hub as client
from engines.loading.sources import locate
from tests.hub import COMMIT, as_the_hub, digest

WEIGHTS, DATA = "model.safetensors", random.Random(0).randbytes(300_000)


class Huge(bytes):
    def __len__(self):
        return 60 * 10**9


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "_PAUSES", (0, 0, 0), raising=False)
    with as_the_hub({"acme/m": {"config.json": b"{}", WEIGHTS: DATA}}, tmp_path) as server:
        yield server


def fetched(*report):
    return locate("acme/m").fetch([WEIGHTS], *report)[0].read_bytes()


def begin(cache, data):
    (blobs := cache / "models--acme--m/blobs").mkdir(parents=True)
    (blobs / f"{digest(DATA)}.incomplete").write_bytes(data)


@pytest.mark.parametrize(
    "request_",
    [("GET", WEIGHTS), ("HEAD", WEIGHTS), ("GET", "config.json"), ("GET", "tree")],
    ids=" ".join,
)
def test_a_503_is_tried_again(hub, request_):
    hub.faults[request_] = [(503, {})]
    assert fetched() == DATA
    assert not hub.faults[request_]


def test_a_header_is_read_despite_a_503(hub):
    locate("acme/m")
    hub.faults["GET", WEIGHTS] = [(503, {})]
    assert b"".join(client.stream("acme/m", COMMIT, WEIGHTS)) == DATA


def test_a_lasting_503_is_not_blamed_on_the_network(hub):
    hub.faults["GET", WEIGHTS] = [(503, {})] * 9
    with pytest.raises(FetchError, match=r"out of service \(503\)"):
        fetched()


@pytest.mark.parametrize(
    ("request_", "headers"),
    [
        (("HEAD", WEIGHTS), {"RateLimit": '"resolvers";r=0;t=240'}),
        (("GET", WEIGHTS), {"Retry-After": "240"}),
        (("HEAD", "config.json"), {"Retry-After": "240"}),
    ],
)
def test_a_rate_limit_is_named_with_its_remedy(hub, request_, headers):
    hub.faults[request_] = [(429, headers)]
    with pytest.raises(FetchError, match=r"rate limit.* in 240 s, or set HF_TOKEN"):
        fetched()
    assert fetched() == DATA


def test_a_file_of_over_50_gb_begins_to_arrive(hub, tmp_path):
    hub.repos["acme/m"][WEIGHTS] = Huge(DATA)
    with pytest.raises(FetchError, match="sent less"):  # The stand-in has no more than that.
        fetched()
    assert [file.read_bytes() for file in tmp_path.rglob("*.incomplete")] == [DATA]


@pytest.mark.parametrize(("takes_ranges", "starts"), [(True, [50_000, 250_000]), (False, [0])])
def test_a_download_goes_on_range_by_range(hub, tmp_path, monkeypatch, takes_ranges, starts):
    monkeypatch.setattr(client, "_RANGE_BYTES", 200_000)
    begin(tmp_path, DATA[:50_000])
    hub.takes_ranges, reports = takes_ranges, []
    assert fetched(reports.append) == DATA
    assert [start for name, start in hub.sent if name == WEIGHTS] == starts
    assert (reports[0].loaded, reports[-1].loaded, reports[-1].total) == (50_000, *[len(DATA)] * 2)


@pytest.mark.parametrize("begun", [b"wrong", DATA + b"more"], ids=["wrong", "long"])
def test_a_damaged_beginning_is_found_and_dropped(hub, tmp_path, begun):
    begin(tmp_path, begun)
    with pytest.raises(FetchError, match="arrived damaged"):
        fetched()
    assert fetched() == DATA


def test_a_small_file_may_be_tagged_as_git_names_it(hub, monkeypatch):
    def name(data):
        return hashlib.sha256(b"blob %d\0%s" % (len(data), data)).hexdigest()

    monkeypatch.setattr("tests.hub.digest", name)
    assert fetched() == DATA


def test_nothing_private_is_imported_from_the_client():
    trees = (ast.parse(f.read_bytes()) for f in Path(client.__file__).parent.glob("*.py"))
    imports = (n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ImportFrom))
    names = [f"{node.module}.{alias.name}" for node in imports for alias in node.names]
    assert [name for name in names if name.startswith("huggingface_hub") and "._" in name] == []
