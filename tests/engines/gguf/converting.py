"""Runs llama.cpp's converter on each folder that is named on its input. A script of its own,
since the converter needs the `gguf` package that came with it."""

import sys
import traceback
from pathlib import Path

sys.path[:0] = [sys.argv[1], str(Path(sys.argv[1], "gguf-py"))]

import gguf
from conversion import ModelBase, ModelType, get_model_architecture, get_model_class

ModelBase.no_mtp = True
for line in sys.stdin:
    folder = Path(line.strip())
    try:
        kind = get_model_architecture(ModelBase.load_hparams(folder, False), ModelType.TEXT)
        model = get_model_class(kind)(folder, gguf.LlamaFileType.ALL_F32, folder / "model.gguf")
        for part in (model, getattr(model, "impl", model)):
            # It takes only the tokenizers that it knows.
            part.set_vocab = lambda: None
            part._create_vocab_sentencepiece = lambda: [range(10**6)]
        (folder / "tokenizer.model").touch()
        model.write()
        print("done", flush=True)
    except Exception:
        print(repr(traceback.format_exc()), flush=True)
