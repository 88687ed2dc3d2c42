"""The server's config file."""

import json
import threading

KEYS, ADMIN_KEY = ("first-key", "second-key"), "admin-key"
CONTEXT = 1024
# Unloading frees what a model has leaked, so `chat`, `sees` and `embed` stay for the whole run.
# The contexts differ so that no two names share an instance.
MODELS = {
    "chat": {"source": "chat", "context": CONTEXT, "max_sequences": 4, "aliases": ["alias"]},
    "sees": {"source": "sees", "context": CONTEXT},
    "embed": {"source": "embed", "embedding": {"pooling": "mean", "normalize": True}},
    "rerank": {"source": "rerank"},
    "whisper": {"source": "whisper", "max_sequences": 2},
    "voice": {"source": "voice"},
    "swapped": {"source": "chat", "context": 500},
    "edited": {"source": "chat", "context": 600},
    "onnx": {"source": "chat", "engine": "onnx", "dtype": "fp32", "context": 500},
    "torch": {"source": "chat", "engine": "torch", "dtype": "fp32", "context": 500},
}
SWAPPED = ("swapped", "onnx", "torch", "rerank", "whisper", "voice")
# Small enough to fill in the first tenth, so that later growth is a leak. The caches of images
# and PDFs have no setting and never fill here, so their few megabytes count as growth.
CACHES = {"kv_cache_memory": "16MiB", "max_data_size": "8MiB"}
_SETTINGS = CACHES | {
    "api_keys": KEYS,
    "admin_keys": [ADMIN_KEY],
    "allow_pull_and_delete": True,
    "preload": False,
    "device": "cpu",
    "max_body_size": "256KiB",
}


class ConfigFile:
    def __init__(self, folder):
        self.path, self.lock = folder / "config.yaml", threading.Lock()
        self._models = {
            name: entry | {"source": str(folder / entry["source"])}
            for name, entry in MODELS.items()
        }
        self.edit()

    def edit(self, **settings):
        """Changes the entry of `edited`."""
        self._models["edited"] |= settings
        self.write(json.dumps(_SETTINGS | {"models": self._models}))

    def write(self, text):
        self.path.write_text(text)
