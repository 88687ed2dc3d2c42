"""Conversions with flipped bits, and models' files that change while they are converted."""

import os
import shutil
import threading

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from transformers import AutoModelForSequenceClassification

from engines.errors import LoadError
from engines.loading.model import prepare_model
from engines.memory import Memory
from engines.options import ModelSpec
from engines.types import EncoderText, Span
from tests import gguf_files, tiny
from tests.engines.native import seeing, test_encoders
from tests.engines.native.common import NATIVE, logits_of
from tests.runners import loaded, open_runner

TABLE = "model.embed_tokens.float32"


def flip(path, at=None):
    """One bit, as a disk would: the file's size and time stay."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(at := before.st_size // 2 if at is None else at)
        [byte] = file.read(1)
        file.seek(at)
        file.write(bytes([byte ^ 0x40]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def contents(cache):
    files = (path for path in cache.glob("[no]*/*/*/*") if not path.name.startswith("trial-"))
    return {path: path.read_bytes() for path in files if path.name != "manifest.json"}


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model", ignore=lambda *_: ["converted"])


def decoder(engine):
    def set_up(folder):
        return lambda: logits_of(open_runner(folder, engine=engine, dtype="q8"))

    return set_up


def cross_encoder(folder):
    test_encoders.save(folder, "BERT", AutoModelForSequenceClassification)
    texts = [*map(EncoderText, test_encoders.texts(700))]
    return lambda: open_runner(folder, **NATIVE).run(texts)


def model_that_sees(folder):
    seeing.save(folder, "Idefics3")
    prompt, placed = seeing.prompt_with(seeing.views("Idefics3"))

    def results():
        runner = open_runner(folder, **NATIVE)
        return np.vstack([seeing.logits_of(runner, prompt, placed), logits_of(runner)])

    return results


@pytest.mark.parametrize(
    "set_up",
    [
        pytest.param(decoder("native"), id="native"),
        pytest.param(decoder("onnx"), id="onnx"),
        pytest.param(cross_encoder, id="cross-encoder"),
        pytest.param(model_that_sees, id="vision", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_flipped_bit_in_any_file_is_mended_before_it_is_used(folder, set_up):
    results = set_up(folder)
    expected, sound = results(), contents(folder / "converted")
    assert len(sound) > 1
    for damaged in (*([path] for path in sound), sound):
        for path in damaged:
            flip(path)
        np.testing.assert_array_equal(results(), expected)
        assert contents(folder / "converted") == sound


def test_a_damaged_draft_is_rebuilt(folder, tiny_folder, cache_dir):
    draft = ModelSpec("small", folder, folder / "converted")
    options = {"dtype": "q8", "cache_dir": cache_dir, "draft": draft}
    with loaded(tiny_folder, **options):
        sound = contents(draft.cache_dir)
    flip(next(draft.cache_dir.rglob("weights")))
    with loaded(tiny_folder, **options):
        assert contents(draft.cache_dir) == sound


def test_a_trial_reads_no_damaged_weights(folder):
    open_runner(folder, **NATIVE)
    sound = contents(folder / "converted")
    next(folder.rglob("trial-*")).unlink()
    flip(next(folder.rglob("weights")))
    prepare_model(ModelSpec("tiny", folder, folder / "converted", **NATIVE), Memory())
    assert contents(folder / "converted") == sound


def test_a_tables_piece_is_checked_when_it_is_first_used(folder):
    first, last = ([Span(0, 0, [token], 1)] for token in (3, tiny.VOCAB_SIZE - 1))
    expected = open_runner(folder, **NATIVE).forward(last)
    sound = (table := next(folder.rglob(TABLE))).read_bytes()
    flip(table, len(sound) - 1)
    (runner := open_runner(folder, **NATIVE)).forward(first)
    assert table.read_bytes() != sound
    np.testing.assert_array_equal(runner.forward(last), expected)
    assert table.read_bytes() == sound


def test_a_table_is_not_mended_from_other_weights(folder):
    runner = open_runner(folder, **NATIVE)
    flip(next(folder.rglob(TABLE)))
    tensors = load_file(file := folder / "model.safetensors")
    save_file({name: 2 * tensor for name, tensor in tensors.items()}, file)
    with pytest.raises(LoadError, match=r"damaged\. Load the model again"):
        logits_of(runner)
    assert not list(folder.rglob("manifest.json"))


def test_a_disk_that_damages_each_conversion_gets_one_more_try(folder, monkeypatch):
    flipped = []

    def write_badly(path):
        if path.name == "weights":
            flipped.append(flip(path))

    monkeypatch.setattr("engines.weights.conversion.write_through", write_badly)
    with pytest.raises(LoadError, match="sound disk"):
        open_runner(folder, **NATIVE)
    assert len(flipped) == 2


CHANGES = {
    "cut": lambda file: os.truncate(file, 0),
    "overwritten": flip,
    "deleted": lambda file: file.unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", ["native", "onnx", "gguf"])
def test_a_file_that_changes_ends_its_conversion_and_nothing_else(folder, tmp_path, kind, change):
    source, file, changed = folder, folder / "model.safetensors", []
    if kind == "gguf":
        source = file = gguf_files.convert(folder, tmp_path / "gguf/model.gguf")

    def change_once(progress):
        if progress.stage == "converting" and progress.percent > 30 and not changed:
            changed.append(CHANGES[change](file))

    spec = ModelSpec("tiny", source, tmp_path / "cache", engine=kind.replace("gguf", "native"))
    with pytest.raises(LoadError, match=f"{file.name} changed while"):
        prepare_model(spec, Memory(), change_once)
    assert not contents(spec.cache_dir)


def test_conversions_leave_no_threads(folder):
    def threads_after_one():
        (folder / "model.safetensors").touch()
        open_runner(folder, engine="onnx")
        return set(threading.enumerate())

    assert threads_after_one() >= threads_after_one()
