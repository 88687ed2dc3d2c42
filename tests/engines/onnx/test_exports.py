"""What the conformance suite leaves out: batching, and files as Optimum really writes them."""

import shutil

import pytest
import torch
from onnxruntime.quantization import quantize_dynamic
from transformers import AutoModelForCausalLM

from engines.errors import LoadError
from engines.files.model_files import SAFETENSORS
from engines.loading.sources import locate
from engines.sampling_params import Sampling
from engines.types import GenerationRequest
from tests.exporting import optimum_export, save_traced
from tests.runners import loaded, open_runner, requests, together


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    save_traced(folder)
    quantize_dynamic(folder / "onnx/model.onnx", folder / "onnx/model_quantized.onnx")
    return folder


def test_decoding_is_batched_only_where_padding_changes_nothing(folder, tmp_path):
    assert open_runner(folder).batches
    save_traced(tmp_path, obeys_mask=False)
    assert not open_runner(tmp_path).batches
    shutil.copy(folder / "onnx/model_quantized.onnx", tmp_path / "onnx/model.onnx")
    assert not open_runner(tmp_path).batches


def test_a_dynamically_quantised_reply_does_not_depend_on_its_neighbours(folder, monkeypatch):
    # It does depend on where its prompt is cut, which follows the machine's speed.
    monkeypatch.setattr("engines.generation.pace.Pace.record", lambda *_: None)
    with loaded(folder, dtype="q8") as model:
        alone = [together([(model, request)])[0] for request in requests(3)]
    with loaded(folder, dtype="q8") as model:
        assert together([(model, request) for request in requests(3)]) == alone


def test_a_damaged_graph_is_named(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "model")
    (copy / "onnx/model.onnx").write_bytes(b"version https://git-lfs")
    with pytest.raises(LoadError, match=r"cannot open model\.onnx"):
        open_runner(copy)


@pytest.mark.optimum
def test_gpt2_writes_what_transformers_writes(tmp_path):
    source = locate("openai-community/gpt2")
    source.fetch([SAFETENSORS])
    optimum_export(source.folder, tmp_path)
    shutil.copy(source.folder / "tokenizer.json", tmp_path)
    reference = AutoModelForCausalLM.from_pretrained(source.folder)
    with loaded(tmp_path) as model:
        prompts = [
            model.text.tokenizer.encode(text) for text in ("The old mill", "In 1905, a clerk in")
        ]
        asked = [GenerationRequest(tuple(ids), Sampling(0), max_tokens=20) for ids in prompts]
        replies = together([(model, request) for request in asked])
    for ids, (tokens, _) in zip(prompts, replies, strict=True):
        expected = reference.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=20)
        assert tokens == expected[0, len(ids) :].tolist()
