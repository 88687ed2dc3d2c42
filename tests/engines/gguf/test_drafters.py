"""A quantised drafter in a repository of GGUF files. test_llama_cpp.py has the converter's own."""

import gguf
import pytest
from safetensors.numpy import load_file

from engines.loading.model import prepare_model
from engines.memory import Memory
from engines.options import ModelSpec
from tests.engines.native.common import NATIVE
from tests.engines.native.drafters import DFlash
from tests.engines.native.test_drafters import errors_of, guesses_through_reuse_and_roll_back
from tests.gguf_files import Type, convert, write
from tests.hub import as_the_hub, files_in
from tests.runners import open_runner

pytestmark = pytest.mark.slow
NAME = "dflash-m-Q8_0.gguf"
KEYS = {
    "block_count": 2,
    "context_length": 512,
    "embedding_length": 64,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.key_length": 128,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "rope.freq_base": 5e5,
    "block_size": DFlash.SIZE,
    "target_layers": [1, 3],
}


@pytest.fixture
def pair(tmp_path):
    pair, names = DFlash(tmp_path), gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 2)
    own = {"fc.weight": "fc.weight", "hidden_norm.weight": "enc.output_norm.weight"}
    tensors = {
        own.get(name) or names.get_name(f"model.{name}", [".weight"]): tensor
        for name, tensor in load_file(pair.draft / "model.safetensors").items()
    }
    keys = {f"dflash.{key}": value for key, value in KEYS.items()}
    keys["tokenizer.ggml.mask_token_id"] = DFlash.MASK

    def kind_of(name):
        return Type.F32 if "ffn_down" in name else Type.Q8_0

    write(tmp_path / "repo" / NAME, keys, tensors, kind_of, "dflash")
    convert(pair.folder, tmp_path / "repo" / "m-F32.gguf")
    with as_the_hub({"acme/m": files_in(tmp_path / "repo")}, tmp_path / "hub") as pair.hub:
        yield pair


def test_it_can_be_named_for_a_model_in_safetensors(pair, tmp_path):
    draft = ModelSpec("small", f"acme/m:{NAME}", tmp_path)
    runner = open_runner(pair.folder, **NATIVE, draft=draft)
    assert errors_of(pair, guesses_through_reuse_and_roll_back(runner)).max() < 0.1


@pytest.mark.parametrize("came_with_it", [False, True])
def test_it_comes_with_its_model_or_with_a_pull_and_never_with_a_later_load(
    pair, tmp_path, came_with_it
):
    def has_drafter(is_pull=False, **options):
        spec = ModelSpec("m", "acme/m", tmp_path / "cache", **NATIVE | options)
        return bool(prepare_model(spec, Memory(), is_pull=is_pull)[1](64).drafter)

    assert has_drafter(drafting=came_with_it) == came_with_it
    pair.hub.paths.clear()
    assert has_drafter() == came_with_it
    assert not any(NAME in path for path in pair.hub.paths)
    assert has_drafter(is_pull=True) and has_drafter()
