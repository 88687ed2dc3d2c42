"""llama.cpp as it is built, to compare with: its samplers through ctypes, and a model for it."""

import ctypes
import os
import subprocess
import sys
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download

from engines.sampling_params import ORDER
from tests.live import SMOL

SOURCE = Path(os.environ.get("LLAMA_CPP", ""))
BUILT = Path(os.environ.get("LLAMA_CPP_BIN", SOURCE / "build/bin"))
NEEDS_BUILD = pytest.mark.skipif(
    not (BUILT / "libllama.so").exists(), reason="Set LLAMA_CPP_BIN to a build of llama-server."
)
_HANDLE = POINTER(c_int64)
_TOKEN = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


def smol_gguf(folder):
    if not (path := folder / "smol.gguf").exists():
        source = snapshot_download(SMOL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
        command = [SOURCE / "convert_hf_to_gguf.py", source, "--outtype", "f16", "--outfile", path]
        subprocess.run([sys.executable, *command], check=True, capture_output=True)
    return path


class _Tokens(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool))


class _ModelParams(ctypes.Structure):
    """Only handed on, so it need only be large enough."""

    _fields_ = (("bytes", c_int64 * 64),)


class Library:
    def __init__(self, model):
        self._own = ctypes.CDLL(BUILT / "libllama.so")
        self.call("backend_init")
        params = self.call("model_default_params", gives=_ModelParams)
        loaded = self.call("model_load_from_file", bytes(model), params)
        self.vocabulary = self.call("model_get_vocab", loaded)

    def call(self, name, *arguments, gives=_HANDLE):
        function = getattr(self._own, f"llama_{name}")
        function.restype = gives
        return function(*(c_float(a) if isinstance(a, float) else a for a in arguments))


class Chain:
    """The samplers that llama-server makes for such settings."""

    def __init__(self, library, own, size):
        self._call, keep = library.call, c_size_t(own.min_keep)
        breakers = [text.encode() for text in own.dry_sequence_breakers]
        window = own.dry_penalty_last_n if own.dry_penalty_last_n >= 0 else 9999
        dry = own.dry_multiplier, own.dry_base, own.dry_allowed_length, window
        listed = (c_char_p * len(breakers))(*breakers), c_size_t(len(breakers))
        penalties = own.repetition_penalty, own.frequency_penalty, own.presence_penalty
        steering = 0, own.mirostat_tau, own.mirostat_eta
        makers = {
            "penalties": ("penalties", size, own.penalty_window or 9999, *penalties),
            "dry": ("dry", library.vocabulary, *dry, *listed),
            "temperature": ("temp_ext", own.temperature, own.dynatemp_range, own.dynatemp_exponent),
            "top_n_sigma": ("top_n_sigma", own.top_n_sigma),
            "top_k": ("top_k", own.top_k),
            "typ_p": ("typical", own.typical_p, keep),
            "top_p": ("top_p", own.top_p, keep),
            "min_p": ("min_p", own.min_p, keep),
            "xtc": ("xtc", own.xtc_probability, own.xtc_threshold, keep, 0),
        }
        steps = [makers[name] for name in own.samplers or ORDER] + [("dist", 0)]
        if own.mirostat:
            last = [("mirostat", size, *steering, 100), ("mirostat_v2", *steering)]
            steps = [("temp", own.temperature), last[own.mirostat - 1]]
        self._steps = [self._call(f"sampler_init_{name}", *rest) for name, *rest in steps]

    def draw(self, logits):
        """Each token's chance, and the one that it drew."""
        table = np.zeros(len(logits), _TOKEN)
        table["id"], table["logit"] = np.arange(len(logits)), logits
        tokens = _Tokens(table.ctypes.data, len(table), -1, False)
        for step in self._steps:
            self._call("sampler_apply", step, ctypes.byref(tokens))
        left = table[(tokens.data - table.ctypes.data) // _TOKEN.itemsize :][: tokens.size]
        return np.bincount(left["id"], left["p"], len(logits)), int(left["id"][tokens.selected])

    def accept(self, token):
        for step in self._steps:
            self._call("sampler_accept", step, c_int32(token))
