"""How Transformers.js and Optimum name an export's files."""

import posixpath
import re
from collections.abc import Collection
from itertools import product
from pathlib import Path

from engines.onnx.export.external_data import locations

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
_USUAL_DATA = r"[._]data(_\d+)?"
_NO_DATA = re.compile(
    rf"\.(onnx({_USUAL_DATA})?|json|jinja|txt|md|model|py|safetensors|gitattributes)\Z"
)


def graph_of(names: Collection[str], dtype: str) -> str | None:
    for stem, folder in product(_STEMS, ("onnx/", "")):
        if dtype in SUFFIXES and (graph := f"{folder}{stem}{SUFFIXES[dtype]}.onnx") in names:
            return graph
    return None


def data_of(folder: Path, graph: str) -> list[str]:
    """The external data that a graph on disk names, whether or not the model has it."""
    beside = posixpath.dirname(graph)
    return sorted(
        {posixpath.normpath(posixpath.join(beside, n)) for n in locations(folder / graph)}
    )


def export_files(folder: Path, names: Collection[str], dtype: str) -> list[str]:
    """A dtype's graph, and then its external data. Empty if there is none.

    Until the graph is in the folder, its data is taken to be named after it.
    """
    if not (graph := graph_of(names, dtype)):
        return []
    if (folder / graph).is_file():
        return [graph, *(name for name in data_of(folder, graph) if name in names)]
    return [graph, *sorted(filter(re.compile(re.escape(graph) + _USUAL_DATA).fullmatch, names))]


def may_have_other_data(names: Collection[str], graph: str) -> bool:
    """Whether a file by the graph has a name that does not tell what it is."""
    beside = graph.removesuffix(posixpath.basename(graph))
    return any(name.startswith(beside) and not _NO_DATA.search(name) for name in names)
