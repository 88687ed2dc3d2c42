"""Guesses at a next token, by kind, and how often each kind has been right."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from constraints.types import Mask

Source = Literal["constraint", "prediction", "text", "history", "proposer"]

# By the length of the match: how often what followed it then follows again, until a reply shows.
_PRIORS = {1: 0.15, 2: 0.3, 3: 0.45, 4: 0.6, 8: 0.8, 32: 0.9}
_OTHER_REPLIES_SHARE = 0.7
LIKELY = 0.85
# A model's guesses are scored apart by its own confidence, which these bounds sort.
CONFIDENCES = (0.3, 0.6, 0.9)
_MODEL_PRIORS = (0.25, 0.5, 0.75, 0.92)
_HOPED_FOR, _MOST_PATIENCE = 0.85, 64
_PRIOR_WEIGHT, _MEMORY = 3, 0.95
_HISTORY_TOKENS = 2**15


class Kind(NamedTuple):
    source: Source
    matched: int = 0
    """For a model, the rank of its confidence."""
    few_choices: bool = False

    @property
    def prior(self) -> float:
        if self.source == "proposer":
            return _MODEL_PRIORS[self.matched]
        if self.few_choices or (self.source == "prediction" and self.matched > 1):
            return LIKELY
        shares = {"prediction": 2, "history": _OTHER_REPLIES_SHARE if self.matched < 8 else 1}
        return _PRIORS[self.matched] * shares.get(self.source, 1)


class Guess(NamedTuple):
    token: int
    kind: Kind
    rivals: tuple["Guess", ...] = ()
    """Less likely guesses at the same token, which are scored too."""


class _Score(NamedTuple):
    hits: float = 0
    tries: float = 0

    def chance(self, prior: float) -> float:
        return (self.hits + _PRIOR_WEIGHT * prior) / (self.tries + _PRIOR_WEIGHT)

    def after(self, is_right: bool) -> "_Score":
        return _Score(_MEMORY * self.hits + is_right, _MEMORY * self.tries + 1)


_UNTRIED, _FIRST_OF_MODEL = _Score(), _Score(2, 3)


@dataclass
class Acceptance:
    by_kind: dict[Kind, _Score] = field(default_factory=dict)
    of_model: _Score = _FIRST_OF_MODEL
    patience: float = 1
    """A model that does not pay is tried again after that many tokens."""
    idle: int = 0

    def model_chance(self, *, is_first: bool) -> float:
        """Before it has been asked, for a draft's first token or a later one."""
        is_due = is_first and self.idle >= self.patience
        return max(self.of_model.hits / self.of_model.tries, is_due * _HOPED_FOR)

    def chance(self, kind: Kind) -> float:
        if kind.source == "constraint":
            return 1
        return self.by_kind.get(kind, _UNTRIED).chance(kind.prior)

    def best(self, *guesses: Guess | None) -> Guess | None:
        """Of two that are as likely, the first."""
        given = [*filter(None, guesses)]
        if len(given) < 2:
            return next(iter(given), None)
        best, *others = sorted(given, key=lambda own: -self.chance(own.kind))
        return best._replace(rivals=(*others, *(r for own in given for r in own.rivals)))

    def note(self, guess: Guess | None, token: int) -> None:
        """Call it with each token, and what was guessed for it."""
        self.idle += 1
        for guessed, kind, _ in (guess, *guess.rivals) if guess else ():
            self.by_kind[kind] = self.by_kind.get(kind, _UNTRIED).after(guessed == token)
            if kind.source == "proposer":
                self.of_model, self.idle = self.of_model.after(guessed == token), 0
                patience = self.patience * (0.5 if guessed == token else 4)
                self.patience = min(max(1, patience), _MOST_PATIENCE)

    def for_next_reply(self) -> "Acceptance":
        """How far a text repeats itself says little about another."""
        kept = (own for own in [*self.by_kind.items()] if own[0].source in ("history", "proposer"))
        return replace(self, by_kind=dict(kept))


@dataclass
class History:
    """One owner's last replies, and how the guesses fared in them."""

    text: str = ""
    acceptance: Acceptance = field(default_factory=Acceptance)

    def add(self, reply: str, acceptance: Acceptance) -> None:
        self.text, self.acceptance = (self.text + reply)[-_HISTORY_TOKENS:], acceptance


def as_text(tokens: Iterable[int]) -> str:
    """Tokens as the characters of a string, whose searches are quick and need no index."""
    return "".join(map(chr, tokens))


def sequel(text: str, source: str, allowed: Mask | None, *, first: bool = False) -> tuple[int, int]:
    """The longest ending of `text` that an allowed token follows in `source`, and that token."""
    search, longest, end = source.find if first else source.rfind, (0, 0), len(source) - 1
    for length in _PRIORS:
        ending = text[-length:]
        if (found := search(ending, 0, end)) < 0:
            break
        token = ord(source[found + len(ending)])
        end = end if first else found + len(ending)  # No longer one ends later.
        if allowed is None or allowed[token]:
            longest = length, token
    return longest
