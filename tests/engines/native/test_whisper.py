"""Whisper's two programs against transformers, on random models and on a trained one."""

import json
import shutil

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, WhisperConfig, WhisperForConditionalGeneration

from engines.audio.spectrogram import features_of, spectrogram
from engines.errors import UnsupportedModelError
from engines.generation.sampling import log_softmax
from engines.loading.model import prepare_model
from engines.loading.sources import locate
from engines.memory import Memory
from engines.options import ModelSpec
from engines.types import Span
from tests import tiny
from tests.engines.native.common import divergence, each_target
from tests.runners import open_runner
from tests.sounds import SAID, WHISPER, speech

START = 50258
TOKENS = [START, *np.random.default_rng(0).integers(0, 51865, 149).tolist()]
SIZES = {"d_model": 128, "encoder_layers": 2, "encoder_ffn_dim": 160, "decoder_ffn_dim": 96}
SIZES |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "decoder_layers": 2}
VARIANTS = {
    "first": {},
    "turbo": {"num_mel_bins": 128, "vocab_size": 51866, "decoder_layers": 1},
    "own head": {"tie_word_embeddings": False, "decoder_attention_heads": 4},
}


def features(mels, first=0):
    return features_of(np.concatenate([*spectrogram([speech()[first:]], mels)]))


def save(folder, stored=torch.float32, **changes):
    torch.manual_seed(0)
    model = WhisperForConditionalGeneration(WhisperConfig(**SIZES | changes))
    with torch.no_grad():
        for name, own in model.named_parameters():
            spread = own[0].numel() ** -0.5 if own.ndim > 1 else 0.2
            own.normal_(float(name.endswith("norm.weight")), spread * (1 + ("q_proj" in name)))
    model.to(stored).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(locate(WHISPER).folder / name, folder)
    return reference(folder)


def reference(source):
    options = {"dtype": torch.float32, "attn_implementation": "eager"}
    return WhisperForConditionalGeneration.from_pretrained(source, **options)


@torch.no_grad()
def expected(model, sound, tokens):
    inputs, ids = torch.from_numpy(sound.T[None]), torch.tensor([tokens])
    return model(inputs, decoder_input_ids=ids, output_attentions=True)


def logits_of(runner, sound, tokens, slot=0):
    runner.hear(slot, sound, tokens[0])
    return runner.forward([Span(slot, 0, tokens, len(tokens))])


@pytest.mark.usefixtures("least_rounding")
@pytest.mark.emulated_too
@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_logits_and_attention_equal_transformers(tmp_path, name):
    model = save(tmp_path, torch.float16 if name == "turbo" else torch.float32, **VARIANTS[name])
    runner = open_runner(tmp_path, dtype="auto", threads=3)
    exact = expected(model, sound := features(runner.mels), TOKENS)
    theirs, ours = exact.logits[0].numpy(), logits_of(runner, sound, TOKENS, slot=2)
    assert np.linalg.norm(ours - theirs) < 0.025 * np.linalg.norm(theirs)
    heads = [(model.config.decoder_layers - 1, 1), (0, 0)]
    for scores, (layer, head) in zip(runner.scores(2, TOKENS, heads), heads, strict=True):
        weights = exact.cross_attentions[layer][0, head].numpy()
        assert abs(np.exp(log_softmax(scores)) - weights).sum(axis=1).mean() < 0.05


def open_trained(cache_dir, threads):
    choice, opener = prepare_model(ModelSpec("own", WHISPER, cache_dir, threads=threads), Memory())
    return opener(choice.sizing.context)


def test_logits_depend_on_neither_the_batch_nor_the_threads(cache_dir):
    alone, crowded = open_trained(cache_dir, 1), open_trained(cache_dir, 3)
    sounds = {0: features(80), 3: features(80, 50_000)}
    ours = {slot: [*crowded.hear(slot, sound, START)] for slot, sound in sounds.items()}
    for lengths in [(1, 1), (70, 1), (1, 100), (30, 2)]:
        spans = [
            Span(slot, len(ours[slot]), TOKENS[len(ours[slot]) :][:length], length)
            for slot, length in zip(sounds, lengths, strict=True)
        ]
        rows = list(crowded.forward(spans))
        for span in spans:
            ours[span.slot] += [rows.pop(0) for _ in span.tokens]
    for slot, sound in sounds.items():
        np.testing.assert_array_equal(
            ours[slot], logits_of(alone, sound, TOKENS[: len(ours[slot])])
        )


@each_target
def test_a_trained_model_is_close_to_fp32_on_sound_that_it_was_not_converted_with(
    cache_dir, monkeypatch, target
):
    monkeypatch.setattr("engines.native.preparation.host_targets", lambda: [target])
    slower = np.interp(np.arange(0, len(speech()), 0.8), np.arange(len(speech())), speech())
    sound = features_of(np.concatenate([*spectrogram([np.float32(slower)], 80)]))
    text = AutoTokenizer.from_pretrained(locate(WHISPER).folder).encode(" " + SAID)[2:]
    tokens = [START, 50259, 50359, 50363, *text]
    exact = expected(reference(WHISPER), sound, tokens).logits[0].numpy()
    assert divergence(exact, logits_of(open_trained(cache_dir, 1), sound, tokens)).mean() < 0.005


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"max_source_positions": 750}, "max_source_positions 750"),
        ({"architectures": ["WhisperForAudioClassification"]}, "WhisperForAudioClassification"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "already quantised"),
        ({"activation_function": "mish"}, "mish"),
    ],
)
def test_what_it_cannot_compute_is_refused(tmp_path, changes, cause):
    tiny.save_tokenizer(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "whisper"} | changes))
    with pytest.raises(UnsupportedModelError, match=cause):
        open_runner(tmp_path, dtype="auto")
