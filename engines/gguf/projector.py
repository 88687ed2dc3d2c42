"""A GGUF model's mmproj file, in the words and names of the checkpoint that it was made from."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.gguf.checkpoint import GgufCheckpoint
from engines.gguf.files import GgufFiles
from engines.gguf.projector_config import projector_type
from engines.models.description import Naming
from engines.weights.encoded import Encoded

_SIGLIP = {
    r"^v\.patch_embd": "vision.embeddings.patch_embedding",
    r"^v\.position_embd": "vision.embeddings.position_embedding",
    r"^v\.post_ln": "vision.post_layernorm",
    r"^v\.blk": "vision.encoder.layers",
    r"\.attn_(q|k|v|out)\.": r".self_attn.\1_proj.",
    r"\.ln(\d)": r".layer_norm\1",
    r"^mm\.model\.fc": "projector.modality_projection.proj",
    r"^mm\.input_projection": "projector.mm_input_projection_weight",
    r"^mm\.soft_emb_norm": "projector.mm_soft_emb_norm",
}
_QWEN = {
    r"^v\.patch_embd": "visual.patch_embed.proj",
    r"^v\.position_embd": "visual.pos_embed",
    r"^v\.post_ln": "visual.merger.norm",
    r"^v\.blk": "visual.blocks",
    r"\.attn_qkv": ".attn.qkv",
    r"\.attn_out": ".attn.proj",
    r"\.ln(\d)": r".norm\1",
    r"\.ffn_up": ".mlp.linear_fc1",
    r"\.ffn_down": ".mlp.linear_fc2",
    r"^mm\.0": "visual.merger.linear_fc1",
    r"^mm\.2": "visual.merger.linear_fc2",
    r"\.fc(\d)": r".linear_fc\1",
}
_GEMMA4 = {
    r"^v\.patch_embd": "vision_tower.patch_embedder.input_proj",
    r"^v\.position_embd": "vision_tower.patch_embedder.position_embedding_table",
    r"^v\.std_": "vision_tower.std_",
    r"^v\.blk": "vision_tower.encoder.layers",
    r"\.attn_(q|k|v|o)(ut)?\.": r".self_attn.\1_proj.",
    r"\.attn_(q|k)_norm": r".self_attn.\1_norm",
    r"\.ffn_(gate|up|down)\.": r".mlp.\1_proj.",
    r"(\.(self_attn|mlp)\.\w+_proj)\.weight": r"\1.linear.weight",
    r"\.ln1": ".input_layernorm",
    r"\.ln2": ".pre_feedforward_layernorm",
    r"\.attn_post_norm": ".post_attention_layernorm",
    r"\.ffn_post_norm": ".post_feedforward_layernorm",
    r"^mm\.input_projection": "embed_vision.embedding_projection",
}
_SOUND = r"^(a|mm\.a)\."


class ProjectorCheckpoint(GgufCheckpoint):
    def __init__(self, files: GgufFiles, on_read: Callable[[int], object]) -> None:
        self._kind = projector_type(files)
        super().__init__(files, Naming(unread=(_SOUND,), renamed=self._renamed(files)), on_read)

    def _renamed(self, files: GgufFiles) -> tuple[tuple[str, str], ...]:
        if self._kind == "gemma4v":
            return tuple(_GEMMA4.items())
        if self._kind == "qwen3vl_merger":
            layers = np.flatnonzero(files.metadata.get("clip.vision.is_deepstack_layers", ()))
            early = {
                rf"^v\.deepstack\.{layer}\.": f"visual.deepstack_merger_list.{number}."
                for number, layer in enumerate(layers)
            }
            return tuple((_QWEN | early).items())
        # Older converters had the two matrices of the MLP the wrong way round.
        up = files.tensors.get("v.blk.0.ffn_up.weight")
        is_swapped = up and up.shape[-1] != files.metadata["clip.vision.embedding_length"]
        first, second = ("down", "up") if is_swapped else ("up", "down")
        return (*_SIGLIP.items(), (f"ffn_{first}", "mlp.fc1"), (f"ffn_{second}", "mlp.fc2"))

    def _open(
        self, name: str, shape: tuple[int, ...], as_bytes: bool, *, is_first: bool
    ) -> NDArray[Any] | Encoded:
        def floats(own: str) -> NDArray[Any]:
            tensor = opened(own, self.shape_of(own), as_bytes, is_first=is_first)
            return tensor.floats() if isinstance(tensor, Encoded) else tensor

        opened, stored = super()._open, self._stored_name(name)
        if stored == "v.patch_embd.weight" and len(shape) == 5:  # Each frame has its own tensor.
            self.skip(f"{name}.1")
            return np.stack([floats(name), floats(f"{name}.1")], axis=2)
        if stored == "v.patch_embd.weight" and len(shape) == 2:  # It was made a convolution.
            return floats(name).transpose(0, 2, 3, 1).reshape(shape)
        if stored == "mm.soft_emb_norm.weight":
            return np.asarray(floats(name) - 1)
        return (
            opened(name, shape, as_bytes, is_first=is_first)
            if shape
            else np.asarray(floats(name)).reshape(())
        )
