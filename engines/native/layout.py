"""Where each weight lies in a converted model. A change here needs a new `store.FORMAT_VERSION`.

A matrix is cut into panels of 32 outputs, which are read from start to end: the 32 biases, and then
for each block of 32 inputs the codes and 32 scales in bf16. The codes go by four inputs at a time,
since one instruction multiplies four bytes. At 4 bits, a byte holds two such groups.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

from engines.onnx.fused.architecture import Architecture

PANEL = BLOCK = 32
LINE = 64
BIAS_BYTES = 4 * PANEL
BITS = {"q8": 8, "q4": 4}


def padded(size: int, unit: int = BLOCK) -> int:
    return size + -size % unit


@dataclass(frozen=True)
class Matrix:
    inputs: int
    outputs: int
    bits: int

    @property
    def blocks(self) -> int:
        return padded(self.inputs) // BLOCK

    @property
    def panels(self) -> int:
        return padded(self.outputs) // PANEL

    @property
    def size(self) -> int:
        return self.panels * (BIAS_BYTES + self.blocks * block_bytes(self.bits))


def block_bytes(bits: int) -> int:
    return PANEL * BLOCK * bits // 8 + 2 * PANEL


class Section:
    """Parts, one after another. A number stands for that many 32-bit values."""

    def __init__(self, parts: Mapping[str, Matrix | int]) -> None:
        self.matrices = {name: part for name, part in parts.items() if isinstance(part, Matrix)}
        sizes = (p.size if isinstance(p, Matrix) else padded(4 * p, LINE) for p in parts.values())
        *starts, self.size = accumulate(sizes, initial=0)
        self.offsets = dict(zip(parts, starts, strict=True))


class Layout:
    """The layers, and then the head."""

    def __init__(self, model: Architecture, bits: int) -> None:
        hidden, head_dim = model.hidden_size, model.head_dim
        self.layer = Section(
            {
                "rotary": 1,
                "window": 1,
                "input_layernorm": hidden,
                "qkv": Matrix(hidden, (model.heads + 2 * model.kv_heads) * head_dim, bits),
                "q_norm": head_dim,
                "k_norm": head_dim,
                "output": Matrix(model.heads * head_dim, hidden, bits),
                "post_attention_layernorm": hidden,
                "gate_and_up": Matrix(hidden, 2 * padded(model.mlp_size), bits),
                "down": Matrix(model.mlp_size, hidden, bits),
            }
        )
        # 4 bits here would cost the most accuracy of all.
        self.head = Section({"norm": hidden, "logits": Matrix(hidden, model.vocab_size, 8)})
        self.head_offset = len(model.layers) * self.layer.size
        self.size = self.head_offset + self.head.size
