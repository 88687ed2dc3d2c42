"""A tiny random model for each task. Nothing is downloaded."""

import json

import numpy as np
import onnx
import torch
import transformers
from piper.phoneme_ids import DEFAULT_PHONEME_ID_MAP
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from tests import tiny, vision
from tests.engines.native import families, seeing, test_encoders
from tests.server.scripts import FILLING

_WHISPER_TOKENS = "endoftext startoftranscript en de translate transcribe startofprev nospeech"
_TIMESTAMPS = 1501
# Each phoneme becomes a tone of its own pitch, so a text always gives the same sound.
_VOICE = """
<ir_version: 8, opset_import: ["": 17]>
voice (int64[1, N] input, int64[1] input_lengths, float[3] scales) => (float[1, N, 64] output) {
    ids = Cast<to = 1>(input)
    last = Constant<value_ints = [2]>()
    pitches = Unsqueeze(ids, last)
    phases = Mul(pitches, times)
    output = Sin(phases)
}
"""


def save_all(folder):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tiny.save_model(folder / "chat", num_hidden_layers=2, max_position_embeddings=2048)
    tiny.save_tokenizer(folder / "chat", lambda: _tokenizer_with(FILLING))
    test_encoders.save(folder / "embed", "BERT", AutoModel)
    test_encoders.save(folder / "rerank", "BERT", AutoModelForSequenceClassification)
    _save_seeing(folder / "sees")
    _save_whisper(folder / "whisper")
    _save_voice(folder / "voice")


def _tokenizer_with(special):
    tokenizer = tiny.byte_level_tokenizer()
    tokenizer.add_special_tokens(special)
    return tokenizer


def _save_seeing(folder):
    options = families.copied(seeing.MODELS["Qwen3-VL"])
    options["text_config"] |= {"num_hidden_layers": 2, "max_position_embeddings": 2048}
    options["vision_config"] |= {"depth": 2, "deepstack_visual_indexes": [0]}
    tiny.save_config(folder, AutoConfig.for_model(**options), even_spread=True)
    vision.save_seeing_tokenizer(folder, "qwen3_vl")
    areas = {"shortest_edge": 32**2, "longest_edge": 128**2}
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": areas}))


def _save_whisper(folder):
    special = [f"<|{name}|>" for name in [*_WHISPER_TOKENS.split(), "notimestamps"]]
    tokenizer = _tokenizer_with(special)
    end, start = map(tokenizer.token_to_id, special[:2])
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 64}
    config = transformers.WhisperConfig(
        d_model=64,
        vocab_size=tokenizer.get_vocab_size() + _TIMESTAMPS,
        max_target_positions=24,  # A random model never ends by itself.
        decoder_start_token_id=start,
        **{f"{name}_token_id": end for name in ("bos", "eos", "pad")},
        **{f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in sizes.items()},
        begin_suppress_tokens=None,
        tie_word_embeddings=False,
    )
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config)
    with torch.no_grad():
        for name, own in model.named_parameters():
            spread = own[0].numel() ** -0.5 if own.ndim > 1 else 0.1
            own.normal_(float(name.endswith("norm.weight")), spread * (1 + 3 * ("q_proj" in name)))
        model.proj_out.weight[:end] *= 20  # Doubtful text would be dropped as no speech.
    model.save_pretrained(folder)
    tiny.save_tokenizer(folder, lambda: tokenizer)
    tiny.edit_json(folder / "generation_config.json", is_multilingual=True)


def _save_voice(folder):
    folder.mkdir()
    graph = onnx.parser.parse_model(_VOICE)
    times = np.arange(64, dtype=np.float32) / 100
    graph.graph.initializer.append(onnx.numpy_helper.from_array(times, "times"))
    onnx.save(graph, folder / "tones.onnx")
    settings = {
        "num_symbols": 256,
        "num_speakers": 1,
        "audio": {"sample_rate": 16000},
        "espeak": {"voice": "en-us"},
        "phoneme_id_map": DEFAULT_PHONEME_ID_MAP,
    }
    (folder / "tones.onnx.json").write_text(json.dumps(settings))
