import asyncio
import logging
import shutil
import threading
from dataclasses import replace

import pytest

from engines.errors import (
    InsufficientMemoryError,
    LoadError,
    ModelBusyError,
    UnknownModelError,
)
from engines.loading.choice import choose
from engines.memory import Memory
from engines.options import ModelSpec
from engines.registry import residents
from engines.registry.catalog import Catalog
from engines.registry.registry import Registry
from engines.registry.startup import prepare_models
from engines.sampling_params import Sampling
from engines.types import GenerationRequest
from tests import tiny
from tests.live import wait_until
from tests.runners import read


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


@pytest.fixture
def spec(folder, cache_dir):
    return ModelSpec("a", folder, cache_dir, context=512, threads=1, kv_cache_dtype="fp16")


@pytest.fixture
def run(spec):
    """Runs `scene(registry)` on the models a, b and c, with memory for `room` of them."""

    def run(scene, room=3, **options):
        # A limit of its own keeps each from sharing another's weights.
        specs = [replace(spec, name=n, max_schema_size=ord(n), **options) for n in "abc"]
        limit = int(room * choose(spec, Memory()).sizing.footprint.total)
        registry = Registry(Catalog(specs), Memory(limit))

        async def play():
            try:
                return await asyncio.wait_for(scene(registry), 60)
            finally:
                await registry.close()

        return asyncio.run(play())

    return run


async def use(registry, name="a"):
    async with registry.lease(name) as model:
        await read(model.engine.submit(GenerationRequest((5, 6), max_tokens=2)))
        return model


def in_memory(registry):
    return "".join(name for name, entry in registry.entries().items() if entry.state == "loaded")


def test_loads_once_however_many_ask_and_whoever_leaves(run, caplog):
    async def scene(registry):
        leaver, *stayers = [asyncio.create_task(use(registry)) for _ in range(8)]
        await asyncio.sleep(0)
        leaver.cancel()
        return await asyncio.gather(*stayers)

    caplog.set_level(logging.INFO, "tokenmill")
    assert len({id(model.engine) for model in run(scene)}) == 1
    assert caplog.text.count("Loading a") == 1


@pytest.mark.parametrize("file", ["model.safetensors", "generation_config.json"])
def test_a_failed_load_holds_no_memory_and_is_tried_again(run, folder, file):
    async def scene(registry):
        whole = (folder / file).read_bytes()
        (folder / file).write_bytes(whole[:-20])
        with pytest.raises(LoadError, match=rf"Cannot load a: .*{file}"):
            await use(registry)
        assert registry.entry("a").state == "unloaded"
        (folder / file).write_bytes(whole)
        await use(registry)

    run(scene, room=1)


def test_a_name_is_never_a_path(run, folder):
    for name in (str(folder), f"{folder}|q8", "a|q7", "|q8"):
        with pytest.raises(UnknownModelError, match="Use one of: a, b, c"):
            run(lambda registry, name=name: use(registry, name))


def test_the_least_recently_used_model_makes_room(run):
    async def scene(registry):
        seen = []
        for name in "abacba":
            await use(registry, name)
            seen.append(in_memory(registry))
        return seen

    assert run(scene, room=2) == ["a", "ab", "ab", "ac", "bc", "ab"]


def test_a_serving_model_is_never_unloaded_and_none_is_in_vain(run):
    async def scene(registry):
        await use(registry, "b")
        async with registry.lease("a"):
            with pytest.raises(InsufficientMemoryError, match=r"dtype q8 .* not unloaded: a\.$"):
                await use(registry, "c|fp32")
            with pytest.raises(ModelBusyError):
                await registry.unload("a")
            assert in_memory(registry) == "ab"
        await use(registry, "c|fp32")

    run(scene, room=2.05)


def test_requests_that_compete_for_one_place_all_succeed(run):
    async def scene(registry):
        await asyncio.gather(*(use(registry, name) for name in "abcabc"))
        return in_memory(registry)

    assert len(run(scene, room=1)) == 1


@pytest.mark.slow
def test_the_context_that_a_refusal_suggests_does_fit(run):
    with pytest.raises(InsufficientMemoryError, match=r"It would fit with context \d+") as raised:
        run(use, room=1.5, context=32768)
    suggested = int(str(raised.value).rpartition("context ")[2].rstrip("."))
    assert run(use, room=1.5, context=suggested).engine.context == suggested > 512


def test_an_idle_model_is_unloaded_and_a_leased_one_is_not(run):
    async def scene(registry):
        await use(registry, "a")
        async with registry.lease("a"):
            await use(registry, "b")
            await asyncio.to_thread(wait_until, lambda: registry.entry("b").state != "loaded")
            assert in_memory(registry) == "a"
        await use(registry, "b")

    run(scene, idle_time=0.05)


def test_other_models_answer_while_one_loads(run, monkeypatch):
    may_go_on, prepare_model = threading.Event(), residents.prepare_model

    def stalling(spec, *rest):
        assert spec.name != "b" or may_go_on.wait(60)
        return prepare_model(spec, *rest)

    async def scene(registry):
        slow = asyncio.create_task(use(registry, "b"))
        await use(registry, "a")
        assert registry.entry("b").state == "loading"
        may_go_on.set()
        await slow

    monkeypatch.setattr(residents, "prepare_model", stalling)
    run(scene)


def test_preloads_that_do_not_fit_together_are_an_error(run):
    async def scene(registry):
        await prepare_models(registry, [entry.spec for entry in registry.entries().values()])
        return in_memory(registry)

    assert run(scene, preload=True) == "abc"
    with pytest.raises(InsufficientMemoryError, match="Cannot load c"):
        run(scene, room=2, preload=True)


@pytest.mark.parametrize(
    ("stated", "entry", "expected"),
    [
        ({"temperature": 0.6, "top_k": 20, "top_p": None}, {}, Sampling(0.6, top_k=20)),
        ({"do_sample": False, "repetition_penalty": 1.1}, {}, Sampling(0, repetition_penalty=1.1)),
        ({"temperature": 0.6, "top_k": 20}, {"temperature": 0.1}, Sampling(0.1, top_k=20)),
    ],
)
def test_sampling_defaults_are_the_entrys_then_the_models(run, folder, stated, entry, expected):
    tiny.edit_json(folder / "generation_config.json", **stated)
    assert run(use, sampling=entry).default_sampling == expected


@pytest.mark.parametrize("names", [("a", "a|q8"), ("a|q8", "a")])
@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.slow
def test_a_name_and_the_variant_that_it_comes_to_are_one_model(run, names, at_once):
    async def scene(registry):
        if not at_once:
            await use(registry, names[0])
        first, second = await asyncio.gather(*(use(registry, name) for name in names))
        assert first.engine is second.engine is not (await use(registry, "b|q8")).engine
        assert len(registry.memory.host.held) == 2 and registry.entry("a|q8").spec.name == "a"
        await registry.unload(names[1])
        assert [registry.entry(name).state for name in names] == ["unloaded"] * 2

    run(scene)


def test_another_variants_load_neither_delays_twins_nor_parts_them(run, monkeypatch):
    prepare, may_go_on = residents.prepare_model, threading.Event()

    def slow_for_fp32(spec, *arguments):
        assert spec.dtype != "fp32" or may_go_on.wait(60)
        return prepare(spec, *arguments)

    async def scene(registry):
        other = asyncio.create_task(use(registry, "a|fp32"))
        first, second = await asyncio.gather(use(registry, "a"), use(registry, "a|q8"))
        may_go_on.set()
        assert first.engine is second.engine is not (await other).engine

    monkeypatch.setattr(residents, "prepare_model", slow_for_fp32)
    run(scene, room=9)


def test_a_variant_keeps_its_dtype_when_its_base_comes_to_another(run, monkeypatch):
    prepare = residents.prepare_model

    def short_of_memory(spec, *arguments):
        return prepare(replace(spec, dtype="fp32") if spec.dtype == "auto" else spec, *arguments)

    async def scene(registry):
        assert (await use(registry, "a|q8")).engine is not (await use(registry, "a")).engine
        assert registry.entry("a|q8").choice.sizing.plan.dtype == "q8"

    monkeypatch.setattr(residents, "prepare_model", short_of_memory)
    run(scene, room=9)


def test_a_variant_may_have_its_plain_name_as_an_alias(spec):
    registry = Registry(Catalog([replace(spec.with_dtype("q8"), aliases=("a",))]), Memory())
    assert registry.entry("a") is registry.entry("a|q8")
