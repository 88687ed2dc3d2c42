"""Each family's images against transformers, and how the engine schedules and reuses them."""

import asyncio
import threading
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from engines.errors import GenerationError, UnsupportedModelError
from engines.models.config import ModelConfig
from engines.models.families import describe, describe_vision
from engines.native.encoders.vision import VisionRunner
from engines.native.precision import CAREFUL, FAST
from engines.sampling_params import Sampling
from engines.types import GenerationRequest
from tests import tiny
from tests.engines.native import seeing
from tests.engines.native.common import NATIVE, each_model, logits_of
from tests.engines.native.families import is_close
from tests.runners import NEVER_END, loaded, open_runner, prepared, read, together

pytestmark = pytest.mark.usefixtures("least_rounding")

GREEDY = Sampling(temperature=0, logit_bias=NEVER_END, repetition_penalty=1.1)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    found = {}

    def save(name):
        if name not in found:
            folder = tmp_path_factory.mktemp("seeing")
            found[name] = folder, seeing.save(folder, name)
        return found[name]

    return save


@pytest.fixture
def encoded(monkeypatch):
    """The views whose encoding was begun."""
    views, encode = [], VisionRunner.encode
    monkeypatch.setattr(VisionRunner, "encode", lambda r, v: views.append(v) or encode(r, v))
    return views


def about(views, *more, **options):
    prompt, placed = seeing.prompt_with(views)
    return GenerationRequest((*prompt, *more), GREEDY, 6, views=placed, **options)


@each_model(
    seeing.MODELS,
    lambda config: config["model_type"].removesuffix("_moe"),
    ["Qwen3-VL"],
)
def test_every_position_is_close_to_transformers_however_the_prompt_is_cut(saved, name):
    (folder, model), (prompt, placed) = saved(name), seeing.prompt_with(seeing.views(name))
    runner = open_runner(folder, **NATIVE)
    whole = seeing.logits_of(runner, prompt, placed)
    assert is_close(seeing.reference_logits(model, prompt, placed), whole)
    cut = placed[0].end if runner.vision.is_read_whole else placed[0].start + 5
    in_pieces = seeing.logits_of(runner, prompt, placed, [2, cut, len(prompt) - 1])
    np.testing.assert_array_equal(in_pieces, whole)


def assert_features_are_close(runner, model, views):
    expected = seeing.reference(model, *seeing.prompt_with(views)).image_outputs.pooler_output
    for view, exact in zip(views, expected, strict=True):
        errors = list(runner.vision.encode(view))[-1][0] - exact.numpy()
        assert (errors.std(axis=1) / exact.numpy().std(axis=1)).max() < 0.05


@pytest.mark.parametrize("name", ["Mistral Small 3.1", "Ministral 3", "Muse Glimmer"])
@pytest.mark.slow
def test_each_token_of_a_view_is_close_to_transformers(saved, name):
    """Logits show a slip in an encoder only faintly."""
    (folder, model), (view, _) = saved(name), seeing.views(name)
    rng, grids = np.random.default_rng(0), [(1, 1), (3, 3), (1, 9), (10, 1), (6, 6), (11, 13)]
    views = [replace(view, pixels=seeing.blotches(rng, grid, 28), grid=grid) for grid in grids]
    assert_features_are_close(open_runner(folder, **NATIVE), model, views)


@pytest.mark.slow
def test_windows_and_whole_views_share_pages_in_any_mix_of_precisions(saved, tmp_path, monkeypatch):
    def mixed(*_):
        return lambda number: CAREFUL if number % 3 else FAST

    monkeypatch.setattr("engines.native.preparation.precisions_for", mixed)
    folder, model = saved("Muse Glimmer")
    runner = open_runner(folder, **NATIVE, cache_dir=tmp_path)
    assert_features_are_close(runner, model, seeing.views("Muse Glimmer"))


@pytest.mark.slow
def test_a_step_may_begin_or_end_at_the_token_between_rows(saved):
    name = "Ministral 3"
    runner, (prompt, placed) = (
        open_runner(saved(name)[0], **NATIVE),
        seeing.prompt_with(seeing.views(name)),
    )
    breaks = [at for at, id_ in enumerate(prompt) if id_ == seeing.ROW_BREAK]
    assert len(breaks) == 2 + 6
    cuts = [breaks[0], breaks[0] + 1, breaks[1] + 1, breaks[-1]]
    whole, in_pieces = (seeing.logits_of(runner, prompt, placed, own) for own in ((), cuts))
    np.testing.assert_array_equal(in_pieces, whole)


@pytest.mark.parametrize(
    ("name", "outer", "vision", "cause"),
    [
        ("Ministral 3", {"vision_feature_layer": -2}, {}, "vision_feature_layer"),
        ("Ministral 3", {"projector_hidden_act": "elu"}, {}, "projector_hidden_act"),
        ("Ministral 3", {}, {"model_type": "siglip_vision_model"}, "model_type"),
        ("Ministral 3", {}, {"rope_parameters": {"rope_type": "yarn"}}, "yarn"),
        ("Muse Glimmer", {"out_hidden_size": 192}, {}, "out_hidden_size"),
        ("Muse Glimmer", {}, {"pos_emb_width": 8}, "pos_emb_width"),
        ("Muse Glimmer", {}, {"pos_emb_height": 7, "pos_emb_width": 7}, "merge_size"),
        ("Muse Glimmer", {}, {"layer_types": ["full_attention"]}, "layer_types"),
    ],
)
def test_a_setting_of_an_encoder_that_we_do_not_compute_is_named(name, outer, vision, cause):
    stated = seeing.MODELS[name] | outer
    config = ModelConfig(stated | {"vision_config": stated["vision_config"] | vision})
    with pytest.raises(UnsupportedModelError, match=cause):
        describe_vision(config)
    assert describe(config).images is None


@pytest.mark.parametrize(
    ("name", "slip"),
    [
        ("Qwen3-VL", {"text_config": seeing.mrope(64, 0, 0)}),
        ("Qwen3-VL", {"vision_config": {"deepstack_visual_indexes": [1, 0]}}),
        ("Qwen3.5", {"text_config": seeing.mrope(32, 0, 0, **seeing.FAST_TURNS)}),
        ("Gemma 4 31B", {"text_config": {"use_bidirectional_attention": None}}),
        ("Gemma 4 31B", {"vision_config": {"rope_parameters": {"rope_theta": 10000}}}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_slip_in_positions_or_in_what_an_image_sees_would_show(tmp_path, name, slip):
    prompt, placed = seeing.prompt_with(seeing.views(name))
    exact = seeing.reference_logits(seeing.save(tmp_path, name), prompt, placed)
    stated = prepared(tmp_path, **NATIVE)[0].files.config.stated
    tiny.edit_json(tmp_path / "config.json", **{key: stated[key] | slip[key] for key in slip})
    assert not is_close(exact, seeing.logits_of(open_runner(tmp_path, **NATIVE), prompt, placed))


@pytest.mark.slow
def test_experts_may_be_stacked_transposed_as_they_were_published(saved, tmp_path):
    seeing.save(tmp_path, "Qwen3-VL-MoE")
    tensors = load_file(file := tmp_path / "model.safetensors")
    save_file(tensors | {k: v.mT.copy() for k, v in tensors.items() if ".experts." in k}, file)
    held, published = (open_runner(f, **NATIVE) for f in (saved("Qwen3-VL-MoE")[0], tmp_path))
    np.testing.assert_array_equal(logits_of(published), logits_of(held))


@pytest.mark.parametrize("name", ["Qwen3.5", "Gemma 3", "Ministral 3", "Muse Glimmer"])
@pytest.mark.slow
def test_replies_are_equal_alone_cached_and_in_a_crowd(saved, name, encoded):
    views = [view for seed in range(5) for view in seeing.views(name, seed)]
    asked = [about(views), about(views[:2]), about(views[:2], 9), about(views[1::-1])]
    with loaded(saved(name)[0], **NATIVE) as model:
        alone = [together([(model, replace(r, owner=str(n)))])[0] for n, r in enumerate(asked)]
        encoded.clear()
        crowd = together([(model, request) for request in asked])
        [(again, finish)] = together([(model, asked[0])])
    assert [tokens for tokens, _ in crowd] == [tokens for tokens, _ in alone]
    assert again == alone[0][0]
    assert finish.cached_tokens > asked[0].views[-3].end
    assert len(encoded) == len(views)


def test_a_second_question_reads_no_image_again_and_another_image_is_not_mistaken(saved, encoded):
    first, other = seeing.views("Idefics3")
    pixels = first.pixels.copy()
    pixels[-1, -1, -1] ^= 1
    asked = [
        about([first]),
        about([first], 9),
        about([replace(first, pixels=pixels)]),
        about([other]),
    ]
    with loaded(saved("Idefics3")[0], **NATIVE) as model:
        cached = [together([(model, request)])[0][1].cached_tokens for request in asked]
    start = asked[0].views[0].start
    assert cached == [0, len(asked[0].prompt), start, start]
    assert len(encoded) == 3


def test_streams_go_on_during_an_encoding_which_ends_with_its_request(saved, monkeypatch):
    began, ended, (view, other) = threading.Event(), threading.Event(), seeing.views("Idefics3")
    encode = VisionRunner.encode

    def endless(runner, own):
        if own is not view:
            yield from encode(runner, own)
        began.set()
        try:
            while not ended.wait(0.001):
                yield None
        finally:
            ended.set()

    async def run(engine):
        stuck = engine.submit(about([view]))
        assert await asyncio.to_thread(began.wait, 60)
        tokens, _ = await read(engine.submit(GenerationRequest((5, 6), GREEDY, 20)))
        assert (len(tokens), ended.is_set()) == (20, False)
        stuck.close()
        assert len((await read(engine.submit(about([other]))))[0]) == 6
        assert ended.is_set()

    monkeypatch.setattr(VisionRunner, "encode", endless)
    with loaded(saved("Idefics3")[0], **NATIVE) as model:
        asyncio.run(asyncio.wait_for(run(model.engine), 60))


def test_a_view_that_fails_harms_no_other_request(saved):
    view = seeing.views("Idefics3")[0]
    with loaded(saved("Idefics3")[0], **NATIVE) as model:
        asked = about([replace(view, pixels=view.pixels[1:])]), about([view])
        failure, (tokens, _) = together([(model, request) for request in asked])
    assert isinstance(failure, GenerationError)
    assert len(tokens) == 6


@pytest.mark.parametrize("cause", ["images: false", "a missing tensor", "an unknown activation"])
def test_a_model_whose_encoder_cannot_run_still_writes(saved, tmp_path, cause, caplog):
    caplog.set_level("INFO", "tokenmill")
    seeing.save(tmp_path, "Idefics3")
    if cause == "a missing tensor":
        tensors = load_file(file := tmp_path / "model.safetensors")
        save_file({k: v for k, v in tensors.items() if "connector" not in k}, file)
    elif cause == "an unknown activation":
        tiny.edit_json(
            tmp_path / "config.json", vision_config=seeing.SIGLIP | {"hidden_act": "elu"}
        )
    options = NATIVE | {"images": cause != "images: false"}
    runner = open_runner(tmp_path, **options)
    whole = open_runner(saved("Idefics3")[0], **NATIVE | {"images": False})
    np.testing.assert_array_equal(logits_of(runner), logits_of(whole))
    with loaded(tmp_path, **options) as model:
        assert (runner.vision, model.text.image_input) == (None, None)
        with pytest.raises(UnsupportedModelError, match="no images"):
            together([(model, about(seeing.views("Idefics3")))])
    said = {"a missing tensor": "modality_projection", "an unknown activation": "hidden_act elu"}
    assert said[cause] in caplog.text if cause in said else "no images" not in caplog.text
