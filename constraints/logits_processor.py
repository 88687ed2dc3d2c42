"""Structured output for transformers' own `generate`, with no server."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from constraints.compiler import Compiler
from constraints.errors import ConstraintError
from constraints.specs import Output
from constraints.types import Constraint
from tokenizers_ext.tokenizer import Tokenizer

Row = tuple[int, ...]


class OutputProcessor:
    """Pass it in `logits_processor=[...]`. One can serve many calls, but only one at a time."""

    def __init__(
        self,
        tokenizer: Any,
        *,
        json: Any = None,
        regex: str | None = None,
        choice: Sequence[str] | None = None,
        grammar: str | None = None,
        eos_token_id: int | Collection[int] | None = None,
    ) -> None:
        """Takes one of the four constraints. `eos_token_id` defaults to the tokenizer's."""
        kinds: dict[Any, Any] = {"json": json, "regex": regex, "choice": choice, "grammar": grammar}
        outputs = [Output(kind, value) for kind, value in kinds.items() if value is not None]
        if len(outputs) != 1:
            raise ConstraintError("Give exactly one of json, regex, choice and grammar.")
        ends = tokenizer.eos_token_id if eos_token_id is None else eos_token_id
        if ends is None:
            raise ConstraintError("The tokenizer has no end token. Give eos_token_id.")
        self._end_ids = [ends] if isinstance(ends, int) else list(ends)
        ours = Tokenizer.of(tokenizer.backend_tokenizer)
        self._size = len(ours.token_bytes)
        compiler = Compiler(ours, self._size, self._end_ids, lambda work, *given: work(*given))
        if (form := compiler.compile(outputs[0])).may_take_back:
            raise ConstraintError(
                "This schema needs text to be taken back, which generate cannot do. "
                "Remove keywords such as uniqueItems, or use the server."
            )
        self._start = form.constraint
        self._rows: dict[Row, Constraint | None] = {}
        """By all of a row's tokens, since beams change places. None once it has ended."""

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        rows = list(map(tuple, input_ids.tolist()))
        self._rows = self._advanced(set(rows))
        allowed = np.zeros(scores.shape, np.bool_)
        for index, row in enumerate(rows):
            if (constraint := self._rows[row]) and (mask := constraint.mask()) is not None:
                allowed[index, : self._size] = mask[: scores.shape[-1]]
            else:
                allowed[index, self._end_ids] = True
        return scores.masked_fill(scores.new_tensor(allowed) == 0, -float("inf"))

    def _advanced(self, rows: Collection[Row]) -> dict[Row, Constraint | None]:
        if not all(row[:-1] in self._rows for row in rows):  # These are new prompts.
            return {row: self._start and self._start.fork() for row in rows}
        heirs = Counter(row[:-1] for row in rows)
        advanced: dict[Row, Constraint | None] = dict.fromkeys(rows)
        for row in rows:
            constraint, token = self._rows[row[:-1]], row[-1]
            heirs[row[:-1]] -= 1
            if not constraint or token in self._end_ids:
                continue
            # Beam search fills its spare beams with forbidden tokens.
            if (mask := constraint.mask()) is not None and mask[token:][:1].any():
                advanced[row] = constraint = constraint.fork() if heirs[row[:-1]] else constraint
                constraint.advance(token)
        return advanced
