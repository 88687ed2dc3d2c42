"""`models`, `rm`, `bench` and `chat`. `pull` is in test_downloads.py."""

import json
import re
import signal
import socket

import pytest

from engines.native.targets.host import host_targets
from tests import tiny
from tests.in_process import serving
from tests.live import failure_of, output_of, started

pytestmark = pytest.mark.slow  # Each test starts processes.


def test_models_says_what_fits_and_what_would(tiny_folder, tmp_path):
    models = {"short": {"source": str(tiny_folder), "context": 512}, "long": str(tiny_folder)}
    config = json.dumps({"max_memory": "5MB", "models": models | {"absent": "./absent"}})
    output = output_of("models", config=config, cache_dir=tmp_path)
    output = output.replace(" q4 ", " q3 ")  # In so small a model, scratch decides which is least.
    assert [" ".join(line.split()) for line in output.splitlines()[:4]] == [
        "NAME ENGINE DTYPE SIZE DOWNLOADED CONTEXT MEMORY FITS",
        "short native q8 1 MB yes 512 2 MB yes",
        "long native q3 1 MB yes 32768 20 MB no",
        "absent - - - - - - -",
    ]
    assert re.search("long does not fit.*would fit with context.*no folder", output, re.DOTALL)


def test_rm_keeps_shared_files_and_never_touches_a_folder(tiny_folder, tmp_path):
    config = json.dumps({"models": dict.fromkeys("ab", str(tiny_folder))})
    options = {"config": config, "cache_dir": tmp_path}
    before = sorted(tiny_folder.iterdir())
    output_of("pull", "a", **options)
    assert "Kept the files of a for b" in output_of("rm", "a", **options)
    assert list(tmp_path.rglob("weights"))
    output_of("rm", "a", "b", **options)
    assert not list(tmp_path.rglob("weights"))
    assert sorted(tiny_folder.iterdir()) == before


def type_in(chat, line):
    chat.process.stdin.write(f"{line}\n".encode())
    chat.process.stdin.flush()


def test_chat_remembers_and_ctrl_c_stops_only_the_reply(cache_dir, tmp_path):
    """Its model writes one letter for ever, and shows in its error how many turns it got."""
    model = tiny.save_model(tmp_path, "phi", max_position_embeddings=500_000)
    model.lm_head.bias.data[70] = 1000
    model.save_pretrained(tmp_path)
    complaint = (
        "{% if messages[1] %}{{ raise_exception('turns: ' ~ messages | length) }}{% endif %}"
    )
    tiny.save_tokenizer(tmp_path, template=complaint + tiny.TEMPLATE)
    with (
        serving(tmp_path, cache_dir=cache_dir) as server,
        started("--url", f"{server.url}/v1", command="chat", cache_dir=cache_dir) as chat,
    ):
        type_in(chat, "Hello")
        chat.wait_for(r"Ctrl-D ends\.\n.")
        chat.process.send_signal(signal.SIGINT)
        chat.wait_for(r"\[stopped\]")
        assert server.unload(server.model).status_code == 200
        type_in(chat, "Go on")
        chat.wait_for("error: .*turns: 3")
        chat.process.stdin.close()
        assert chat.process.wait(60) == 1


def test_chat_names_what_is_wrong(smol, cache_dir):
    options = {"command": "chat", "cache_dir": cache_dir}
    assert "Use one of" in failure_of("gpt-5", "--url", smol.url, **options)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "tokenmill serve" in failure_of("--port", deaf.getsockname()[1], **options)


def test_bench_prints_a_table_of_speeds_beside_their_limits(tiny_folder, tmp_path):
    output = output_of("bench", f"{tiny_folder}|q4", cache_dir=tmp_path)
    rows = dict(re.findall(r"(?m)^\| (.+?) +\| (.+?) +\|$", output))
    assert rows["Target"] == host_targets()[0].name
    assert rows["Model"].startswith(rf"{tiny_folder}\|q4 at q4")
    assert re.search(r"read at [\d.]+ GB/s", rows["Memory"])
    for name in ("Prompt of 512 tokens", "Reply of 32 tokens"):
        speed, share, limit = (
            float(n.replace(",", "")) for n in re.findall(r"\d[\d,.]*", rows[name])
        )
        assert share == pytest.approx(100 * speed / limit, abs=1)
    assert "has no fp32" in failure_of(f"{tiny_folder}|fp32", command="bench", cache_dir=tmp_path)
