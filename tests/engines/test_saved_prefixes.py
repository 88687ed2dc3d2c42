"""Prefixes on disk. Each `start` is a model that was loaded anew."""

from dataclasses import replace

import numpy as np
import pytest

from engines.memory import Memory
from engines.options import PrefixFolder
from engines.sampling_params import Sampling
from engines.types import GenerationRequest
from tests import tiny
from tests.engines.native.families import save, stated
from tests.engines.test_engine import KINDS
from tests.runners import NEVER_END, loaded, together


def request(seed=0, length=1000, **options):
    prompt = tuple(np.random.default_rng(seed).integers(3, 290, length).tolist())
    sampling = Sampling(seed=1, logit_bias=NEVER_END)
    return GenerationRequest(prompt, sampling, max_tokens=8, **options)


@pytest.fixture
def start(tiny_folder, tmp_path, cache_dir):
    """Returns each request's reply, and how many of its tokens were cached."""

    def start(*asked, folder=tiny_folder, size=10**8, **options):
        saved = PrefixFolder(tmp_path / "saved", size)
        with loaded(folder, dtype="q8", cache_dir=cache_dir, prefix_folder=saved, **options) as own:
            answers = together([(own, one) for one in asked])
        return [(reply, finish.cached_tokens) for reply, finish in answers]

    return start


@pytest.fixture
def files(tmp_path):
    """From the newest."""
    folder = tmp_path / "saved/prefixes"
    return lambda: sorted(folder.glob("*-*"), key=lambda file: -file.stat().st_mtime_ns)


@pytest.mark.parametrize("kind", ["plain", "windowed", "Granite-4-H-MoE"])
@pytest.mark.slow
def test_a_prompt_outlasts_its_model_and_gives_the_same_reply(start, tmp_path, kind):
    folder, length = tmp_path / "model", {"max_position_embeddings": 1200}
    if kind in ("plain", "windowed"):
        window = 70 if kind == "windowed" else None
        tiny.save_model(folder, "mistral", head_dim=32, sliding_window=window, **length)
    else:
        save(folder, kind, stated(kind) | length)
    [(reply, cached)] = start(request(), folder=folder)
    assert cached == 0
    longer = replace(request(), prompt=request().prompt + tuple(reply[:4]))
    first, second, third = start(request(), request(), longer, folder=folder)
    assert first == (reply, 960) and second[0] == reply
    assert min(second[1], third[1]) >= 960


def test_a_prefix_is_loaded_once_there_is_room_for_it(start):
    asked = request(0), request(1)
    replies = [reply for reply, _ in start(*asked)]
    memory = Memory(cache_limit=1500 * KINDS["native"].token_bytes)
    assert start(*asked, memory=memory) == [(reply, 960) for reply in replies]


def test_files_are_private_and_serve_no_other_key_or_cache(start, files):
    start(request(owner="a"))
    assert {file.stat().st_mode & 0o777 for file in files()} == {0o600}
    assert files()[0].parent.stat().st_mode & 0o777 == 0o700
    answers = start(request(owner="b"), request(), request(owner="a"))
    assert [cached for _, cached in answers] == [0, 0, 960]
    assert start(request(owner="a"), kv_cache_dtype="fp16")[0][1] == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: own[:99] + bytes([own[99] ^ 1]) + own[100:],
        lambda own, other: own[:-1],
        lambda own, other: other,
    ],
)
def test_a_damaged_page_is_a_miss_from_there_on_and_is_replaced(start, files, damage):
    [(reply, _)] = start(request())
    tenth, eleventh = files()[10:12]
    tenth.write_bytes(damage(tenth.read_bytes(), eleventh.read_bytes()))
    eleventh.write_bytes(b"")
    assert start(request()) == [(reply, 640)]
    assert start(request()) == [(reply, 960)]


def test_the_folder_stays_in_its_size_by_dropping_the_ends_of_the_oldest(start, files, tmp_path):
    start(request(0))
    page = files()[0].stat().st_blocks * 512
    (stranger := tmp_path / "saved/prefixes/notes").write_bytes(bytes(10**6))
    start(request(1), size=20 * page + 1)
    assert len(files()) == 19 and stranger.exists()
    answers = start(request(0), request(1), request(2, 2000), size=20 * page + 1)
    assert [cached for _, cached in answers] == [4 * 64, 960, 0]
    assert len(files()) in (19, 20)
    start(size=1000)
    assert not files()


def test_a_folder_that_cannot_be_written_is_named_once_and_harms_no_reply(start, tmp_path, caplog):
    (tmp_path / "saved").touch()
    assert all(reply for reply, _ in start(request(0), request(1)))
    assert caplog.text.count("Set prefix_cache_dir") == 1
