"""What images take while they wait, and while they are decoded."""

import gc
import json
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from engines.errors import OverloadedError
from engines.memory import Footprint, Memory
from engines.vision.decoding import ImageFile
from tests import scripted, vision
from tests.in_process import serving
from tests.live import wait_until
from tests.server.test_refusals import refusal
from tests.vision import asking, file_of, picture

MB = 10**6
# Each image becomes five tiles, of 3.9 MB together.
TILES = {"size": {"longest_edge": 1024}, "image_seq_len": 1}


@pytest.fixture(scope="module")
def server(tmp_path_factory, cache_dir):
    folder = vision.save_seeing(tmp_path_factory.mktemp("sees"), "idefics3", **TILES)
    config = json.dumps({"models": {"m": str(folder)}, "max_memory": "80MB"})
    with vision.seeing(), serving(config=config, cache_dir=cache_dir) as own:
        own.post(messages=asking(picture())).raise_for_status()
        yield own


def traced_bytes():
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


@pytest.fixture
def gate(monkeypatch):
    """The encoder waits for it."""
    gate, eyes = threading.Event(), type(scripted.ScriptedRunner.vision)
    encode = eyes.encode
    monkeypatch.setattr(eyes, "encode", lambda *given: gate.wait(60) and encode(*given))
    return gate


def test_waiting_requests_hold_no_pixels_and_taking_turns_decodes_little(server, gate, monkeypatch):
    cuts, decode = [], ImageFile.decode
    monkeypatch.setattr(ImageFile, "decode", lambda *given: cuts.append(1) or decode(*given))
    monkeypatch.setattr("engines.generation.encodings.OPEN_IMAGES_BYTES", 8 * MB)
    asked = [asking(str(seed), picture((64, 64), seed)) for seed in range(10)]
    tracemalloc.start()  # It sees NumPy's arrays.
    with ThreadPoolExecutor(len(asked)) as clients:
        try:
            replies = [clients.submit(server.post, messages=own, max_tokens=20) for own in asked]
            kinds = "running_sequences", "queued_sequences"
            wait_until(lambda: sum(map(server.metric, kinds)) == len(asked))
            wait_until(lambda: traced_bytes() < 12 * MB, seconds=30)
        finally:
            tracemalloc.stop()
            gate.set()
    assert all("A picture." in reply.result().text for reply in replies)
    assert len(cuts) <= 2 * len(asked)
    cuts.clear()
    assert (server.post(messages=asked[-1]).status_code, cuts) == (200, [])


def test_a_broken_image_is_refused_before_a_stream_begins_and_without_a_turn(server, gate):
    with ThreadPoolExecutor(1) as client:
        other = client.submit(server.post, messages=asking(picture(seed=20)), max_tokens=20)
        broken = server.post(messages=asking("Look.", file_of(picture())[:-99]), stream=True)
        gate.set()
    assert refusal(broken) == (400, "invalid_value", "messages[0].content[1]")
    assert "A picture." in other.result().text


def test_decoding_counts_under_max_memory_by_its_format(server):
    image = Image.new("RGB", (2500, 2500))
    assert server.post(messages=asking(file_of(image, "JPEG"))).status_code == 200
    response = server.post(messages=asking(file_of(image, "WEBP", method=0)))
    assert refusal(response) == (400, "invalid_value", "messages[0].content[0]")
    assert "max_memory" in response.text


class Cache:
    def __init__(self, busy, idle):
        self.busy, self.used = busy, busy + idle

    def oldest_use(self):
        return 0 if self.used > self.busy else None

    def give_way(self, excess):
        self.used = max(self.busy, self.used - excess)


def test_idle_cache_makes_way_for_a_loan_and_running_requests_do_not():
    pool = Memory(100 * MB).host
    pool.hold(Footprint(40 * MB, 60 * MB))
    pool.cache.tenants.append(cache := Cache(busy=10 * MB, idle=50 * MB))
    with pool.lend(45 * MB):
        assert cache.used == pool.cache.size == 15 * MB
    with pytest.raises(OverloadedError), pool.lend(55 * MB):
        pass
    assert pool.cache.size == 60 * MB


_PEAK = """
import sys
from pathlib import Path
from engines.vision.decoding import ImageFile
def status(key):
    return 1024 * int(Path("/proc/self/status").read_text().partition(key)[2].split()[0])
data, before = Path(sys.argv[1]).read_bytes(), status("VmRSS:")
(file := ImageFile.read(data, 10**8)).hash_pixels()
print((status("VmHWM:") - before) / file.decoding_bytes)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's peak from /proc")
@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGBA", "WEBP", {"lossless": True, "method": 0}),
        ("RGBA", "WEBP", {"method": 0}),
        ("RGBA", "PNG", {}),
        ("LA", "PNG", {}),
        ("RGB", "PNG", {"transparency": (0, 0, 0)}),
        ("CMYK", "JPEG", {"progressive": True}),
    ],
)
def test_the_worst_files_take_what_is_counted(tmp_path, mode, format, options):
    image = picture((4000, 3000)).convert(mode)
    if mode.endswith("A"):
        image.putalpha(100)
    (path := tmp_path / "image").write_bytes(file_of(image, format, 6, **options))
    assert 0.5 < float(subprocess.check_output([sys.executable, "-c", _PEAK, path])) < 1.05
