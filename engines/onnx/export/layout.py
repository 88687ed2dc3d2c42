"""How Transformers.js and Optimum name an export's files."""

import re
from collections.abc import Collection
from itertools import product

# In the order that `auto` tries them.
SUFFIXES = {
    "fp32": "",
    "fp16": "_fp16",
    "q4": "_q4",
    "q4f16": "_q4f16",
    "bnb4": "_bnb4",
    "q8": "_quantized",
    "int8": "_int8",
    "uint8": "_uint8",
}
# The last has no cache, and reads the whole text again for every token.
_STEMS = ("model", "decoder_model_merged", "decoder_model")


def export_files(names: Collection[str], dtype: str) -> list[str]:
    """A dtype's graph, and then its external data. Empty if there is none."""
    for stem, folder in product(_STEMS, ("onnx/", "")):
        if dtype in SUFFIXES and (graph := f"{folder}{stem}{SUFFIXES[dtype]}.onnx") in names:
            data = re.compile(re.escape(graph) + r"[._]data(_\d+)?")
            return [graph, *sorted(filter(data.fullmatch, names))]
    return []
