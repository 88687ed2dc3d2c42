"""A runner that plays scripted replies through the real engine, masks and routes.

A model's folder gets it by having a script. `python -m tests.scripted` is the command with that.
"""

import json

import numpy as np

from engines.registry import residents
from engines.types import CacheLayout, KVCache
from server.cli import main
from tests import tiny
from tokenizers_ext.tokenizer import Tokenizer

_REPLY_START = b"<|start|>assistant\n"
IMAGE = b"<seen>"
"""What a script's cues have for each of an image's tokens."""
_open_model = residents.open_model


class _Eyes:
    is_read_whole = False

    def encode(self, view):
        yield np.zeros((1, view.grid[0] * view.grid[1], 1), np.float32)


class ScriptedRunner(KVCache):
    vision = _Eyes()
    layout, slots, reusable, vocab_size = CacheLayout(64, 1), 4, True, tiny.VOCAB_SIZE

    def __init__(self, folder, context):
        self.cache, self.context = self, context
        self._script = folder / tiny.SCRIPT
        tokenizer = Tokenizer.load(folder)
        self._pieces, self._end = tokenizer.token_bytes, tokenizer.eos_id
        self._texts = [[] for _ in range(self.slots)]

    def copy(self, source, target, tokens):
        self._texts[target] = self._texts[source][:tokens]

    def trim(self, slot, tokens):
        self.copy(slot, slot, tokens)

    def forward(self, batch):
        rows = []
        for span in batch:
            text = self._texts[span.slot]
            text[span.start :] = [self._pieces[t] if t >= 0 else IMAGE for t in span.tokens]
            ends = range(len(text) - span.logit_rows + 1, len(text) + 1)
            rows += (self._logits(b"".join(text[:end])) for end in ends)
        return np.array(rows, np.float32).reshape(-1, self.vocab_size)

    def _logits(self, text):
        """It means to write the reply whose cue comes last in the prompt ("" comes first)."""
        replies = json.loads(self._script.read_text())
        prompt = text.rpartition(_REPLY_START)[0] or text
        cue = max(replies, key=lambda cue: prompt.rfind(cue.encode()) if cue else 0)
        if isinstance(reply := replies[cue], str):
            written = text.rpartition(_REPLY_START)[2]
        else:  # With the text that ends its prompt.
            written = text.rpartition(cue.encode())[2].partition(reply[0].encode())[2]
            reply = reply[1]
        rest = reply.encode()[len(written) :]
        logits = np.full(self.vocab_size, -900.0)
        logits[: len(self._pieces)] = [50 * len(p) * rest.startswith(p) - 500 for p in self._pieces]
        logits[self._end] = -480 if rest else 0
        return logits


def open_model(choice, opener):
    folder = choice.files.folder
    if (folder / tiny.SCRIPT).exists():
        return _open_model(choice, lambda context: ScriptedRunner(folder, context))
    return _open_model(choice, opener)


if __name__ == "__main__":
    residents.open_model = open_model
    main()
