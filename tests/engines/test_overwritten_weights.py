"""A model's own files are written to while it is loaded."""

import numpy as np
import pytest

from engines.errors import GenerationError
from engines.types import EncoderText
from tests.engines.native.common import TOKENS, logits_of
from tests.engines.native.test_encoders import POOLED, save
from tests.exporting import save_traced
from tests.runners import open_runner

ON_TORCH = {"engine": "torch", "dtype": "fp32"}


def blank(file):
    with file.open("r+b") as content:
        content.write(bytes(file.stat().st_size))


def test_torch_keeps_the_weights_that_it_loaded(tmp_path):
    save(tmp_path, "BERT")
    encoder, texts = open_runner(tmp_path, **POOLED | ON_TORCH), [EncoderText([5, 6, 7])]
    expected = encoder.run(texts)
    blank(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(encoder.run(texts), expected)


def test_an_export_refuses_to_run_on_other_weights(tmp_path):
    save_traced(tmp_path, external_data=True)
    runner = open_runner(tmp_path, engine="onnx-export")
    logits_of(runner, TOKENS[:9])
    blank(max((tmp_path / "onnx").iterdir(), key=lambda file: file.stat().st_size))
    with pytest.raises(GenerationError, match="was written to while it was loaded"):
        logits_of(runner, TOKENS[:9])
