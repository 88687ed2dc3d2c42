"""A trial at a model's first load on a device: our ways to run it, against a plain forward pass."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from transformers import PreTrainedModel

from engines.errors import UnsupportedModelError
from engines.files.model_files import ModelFiles
from engines.torch.devices import device_name
from engines.types import Encoder, EncoderText, Logits, ModelRunner, Span

# Of `_errors`. Rounding stays several times below these, and a wrong cache or mask far above.
_TOLERANCES = {torch.float32: 0.01, torch.float16: 0.05, torch.bfloat16: 0.2}
# More than a block of the cache.
_TOKENS = 96
_ROWS = 6


class Receipt:
    """That a trial was passed. It is only a cache: whatever goes wrong with it is a miss."""

    def __init__(
        self,
        cache_dir: Path,
        files: ModelFiles,
        weights: Sequence[str],
        model: PreTrainedModel,
        *settings: object,
    ) -> None:
        names = [*weights, *(n for n in files.sizes if n.endswith(".py") and files.has_fetched(n))]
        stats = [(files.folder / name).stat() for name in names]
        identity = (
            (files.origin, files.fingerprint(), [(s.st_size, s.st_mtime_ns) for s in stats]),
            (type(model).__name__, model.dtype, device_name(model.device), settings),
            (torch.__version__, transformers.__version__, _our_code()),
        )
        self._file = cache_dir / "trials" / hashlib.sha256(ascii(identity).encode()).hexdigest()

    def exists(self) -> bool:
        return os.path.isfile(self._file)  # noqa: PTH113  Path's may raise.

    def write(self) -> None:
        with suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.touch()


class DecoderTrial:
    def __init__(self, model: PreTrainedModel, context: int) -> None:
        """`model` must still have its stock attention and layers."""
        self._dtype = model.dtype
        self._texts = _texts(model, min(_TOKENS, context))
        with torch.inference_mode():
            ids = torch.tensor(self._texts, device=model.device)
            self._plain = [model(text[None]).logits[0].cpu() for text in ids]
        if not all(logits.isfinite().all() for logits in self._plain):
            raise _not_finite(model)

    @staticmethod
    def extent(context: int, slots: int) -> tuple[int, int]:
        """The tokens and slots that it tries. A pass says nothing of more."""
        return min(_TOKENS, context), min(2, slots)

    def fault(self, runner: ModelRunner) -> str | None:
        """What it gets wrong. Leaves its cache empty."""
        for part, error in self.errors(runner).items():
            if not error <= _TOLERANCES[self._dtype]:
                return f"{part} gave other logits than a plain forward pass (error {error:.2g})"
        return None

    def errors(self, runner: ModelRunner) -> dict[str, float]:
        length, count = self.extent(runner.context, runner.cache.slots)
        slots = range(count)
        found = defaultdict[tuple[str, int], list[float]](list)

        def step(part: str, *spans: tuple[int, int, int, int]) -> None:
            """Each span as its slot, its text, its start and its end."""
            batch = [
                Span(slot, start, self._texts[text][start:end], min(_ROWS, end - start))
                for slot, text, start, end in spans
            ]
            logits = runner.forward(batch)
            for span, (slot, text, _, end) in zip(batch, spans, strict=True):
                own, logits = logits[: span.logit_rows], logits[span.logit_rows :]
                plain = self._plain[text][end - len(own) : end].float().numpy()
                found[part, slot] += _errors(plain, own, self._dtype).tolist()

        # Of unlike lengths, and each long enough to have begun to repeat itself.
        ends = [max(1, length * (5 - slot) // 12) for slot in slots]
        step("a prompt", *((slot, slot, 0, ends[slot]) for slot in slots))
        for _ in range(min(_ROWS, length // 4)):
            step("decoding", *((slot, slot, ends[slot], ends[slot] + 1) for slot in slots))
            ends = [end + 1 for end in ends]
        if rest := [(slot, slot, ends[slot], length) for slot in slots if ends[slot] < length]:
            step("a prompt's later chunk", *rest)
        if count > 1:
            runner.cache.copy(0, 1, kept := length * 3 // 4)
            step("a copied prefix", (1, 0, kept, min(length, kept + _ROWS)))
        # Memory goes back in whole pages, and the start of a text is the part that counts most.
        for part, kept in (("a trimmed prefix", length * 2 // 3), ("a short prefix", length // 4)):
            runner.cache.trim(0, kept)
            step(part, (0, 0, kept, min(length, kept + _ROWS)))
        for slot in slots:
            runner.cache.trim(slot, 0)
        # The median, since rounding may turn a near tie between experts. It keeps any NaN.
        return {
            part: float(np.max([np.median(found[part, s]) for s in slots if (part, s) in found]))
            for part, _ in found
        }


def padding_fault(model: PreTrainedModel, encoder: Encoder, context: int) -> str | None:
    """Texts in one padded batch, against each by itself."""
    longest, other = _texts(model, min(_TOKENS // 2, context))
    texts = [*map(EncoderText, (longest, other[: len(other) // 2 + 1], other[:3]))]
    alone = [encoder.run([text])[0] for text in texts]
    if not all(np.isfinite(rows).all() for rows in alone):
        raise _not_finite(model)
    for plain, own in zip(alone, encoder.run(texts), strict=True):
        # A cross-encoder's one logit may lie near 0.
        scale = np.maximum(np.linalg.norm(plain, axis=1), plain.shape[1] == 1)
        error = np.median(np.linalg.norm(own - plain, axis=1) / scale)
        if not error <= _TOLERANCES[model.dtype]:
            return f"a padded batch gave other results than its texts alone (error {error:.2g})"
    return None


def _texts(model: PreTrainedModel, length: int) -> list[list[int]]:
    """Common tokens that repeat, so that a trained model's logits lean on all that came before."""
    size = model.config.get_text_config().vocab_size
    drawn = np.random.default_rng(0).integers(size // 100, size // 10 + 1, (2, length // 4 + 1))
    return [np.resize(tokens, length).tolist() for tokens in drawn]


def _errors(plain: Logits, own: Logits, dtype: torch.dtype) -> NDArray[np.float32]:
    """Each row's, as a share of its logits' spread. An offset changes no probability."""
    # GPT-2's logits lie near -100, where bf16 has steps of 0.5. Their own rounding is no error.
    rounding = torch.finfo(dtype).eps / 4 * np.abs(plain).mean(axis=1)
    with np.errstate(invalid="ignore"):
        excess = ((own - plain).std(axis=1) - rounding).clip(0)
    errors: NDArray[np.float32] = excess / plain.std(axis=1).clip(1e-6)
    return errors


def _not_finite(model: PreTrainedModel) -> UnsupportedModelError:
    remedy = "Its weights may be damaged" if model.dtype == torch.float32 else "Try dtype fp32"
    return UnsupportedModelError(
        f"a plain forward pass on {model.device} gives non-finite values. {remedy}"
    )


@cache
def _our_code() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in sources)).hexdigest()
