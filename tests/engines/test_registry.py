import asyncio
import logging
import shutil

import pytest

from engines.errors import LoadError, UnknownModelError, UnsupportedModelError
from engines.options import ModelSpec
from engines.registry import Registry
from engines.types import Sampling
from tests import tiny


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


@pytest.fixture
def registry(folder, cache_dir):
    return Registry([ModelSpec("tiny", folder, cache_dir)], 10**8)


@pytest.fixture
def run(registry):
    with asyncio.Runner() as runner:
        yield runner.run
        runner.run(registry.close())


async def lease(registry, name="tiny"):
    async with registry.lease(name) as model:
        return model


def test_loads_once_however_many_ask_and_whoever_leaves(registry, run, caplog):
    async def crowd():
        leaver, *stayers = [asyncio.create_task(lease(registry)) for _ in range(8)]
        await asyncio.sleep(0)
        leaver.cancel()
        return await asyncio.gather(*stayers)

    caplog.set_level(logging.INFO, "tokenmill")
    assert len({id(model) for model in run(crowd())}) == 1
    assert caplog.text.count("Loading tiny") == 1


def test_a_failed_load_is_tried_again(registry, run, folder):
    weights = folder / "model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-100])
    with pytest.raises(LoadError, match=r"Cannot load tiny: model\.safetensors is damaged"):
        run(lease(registry))
    weights.write_bytes(whole)
    assert run(lease(registry)).vocabulary.size == tiny.VOCAB_SIZE


def test_a_name_is_never_a_path(registry, run, folder):
    with pytest.raises(UnknownModelError, match="Use one of: tiny"):
        run(lease(registry, str(folder)))


def test_pickled_weights_are_refused(registry, run, folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(UnsupportedModelError, match="safetensors"):
        run(lease(registry))


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"temperature": 0.6, "top_k": 20, "top_p": None}, Sampling(temperature=0.6, top_k=20)),
        ({"do_sample": False, "repetition_penalty": 1.1}, Sampling(0, repetition_penalty=1.1)),
    ],
)
def test_sampling_defaults_come_from_the_generation_config(registry, run, folder, stated, expected):
    tiny.edit_json(folder / "generation_config.json", **stated)
    assert run(lease(registry)).default_sampling == expected
