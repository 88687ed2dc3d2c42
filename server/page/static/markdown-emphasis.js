/** A plugin for markdown-it that leaves the asterisks of arithmetic, globs and pointers as written. */

// These scripts put no space around a word.
const UNSPACED = String.raw`\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{scx=Hangul}\p{scx=Thai}\uff00-\uffef`;
const BEFORE_OPENING = new RegExp(String.raw`[\s([>"'~*—–\p{Pi}\p{So}${UNSPACED}]$|^$`, "u");
const AFTER_CLOSING = new RegExp(String.raw`^[\s)\].,:;!?"'~*/—–…،؟\-\p{Pf}${UNSPACED}]|^$`, "u");
/** What lies between the asterisks of `Node *a; Node* b` or `f(char **a, char** b)`. */
const DECLARATIONS = /^[\w[\]]+(?:\s*=[^;]*)?;(?:.*;)?\s*(?:const |struct )?\w+$|^[\w[\]]+,(?:.*,)?\s*(?:const |unsigned )?(?:char|int|void|float|double|\w+_t)$/s;

/** Asterisks mark only whole words: not in `2**3`, `COUNT(*)`, `"*"`, `*.*` or a glob. */
const aroundWords = (State) => class extends State {
  scanDelims(start, canSplitWord) {
    const run = super.scanDelims(start, canSplitWord);
    const before = this.src.slice(Math.max(0, start - 2), start);
    const after = this.src.slice(start + run.length, start + run.length + 2);
    const standsAlone = /^[)\],;]/.test(after) || (/^["']/.test(after) && before.endsWith(after[0])) || (run.length === 1 && after[0] === ".");
    return {
      length: run.length,
      can_open: run.can_open && BEFORE_OPENING.test(before) && !standsAlone,
      can_close: run.can_close && AFTER_CLOSING.test(after) && !/[/([]$/.test(before),
    };
  }
};

function isCode(tokens, opener, closer) {
  const inside = tokens.slice(opener.token + 1, closer.token).map(({ type, content }) => (type === "text" ? content : " ")).join("");
  const text = inside.replace(/^\*+|\*+$/g, "");
  const endsInCast = /[([][\w\s]+$/.test(text);
  const isQuotedGlob = opener.length === 1 && !/\s/.test(text) && tokens[opener.token - 1]?.content.endsWith("'");
  return endsInCast || isQuotedGlob || DECLARATIONS.test(text);
}

/** Each delimiter is one asterisk, and an opener's `end` is the index of its closer. */
function unpairCode(tokens, delimiters) {
  const stars = delimiters.filter(({ marker }) => marker === "*".charCodeAt(0));
  const openers = stars.filter(({ end }) => end >= 0);
  const paired = new Set(openers.flatMap((opener) => [opener, delimiters[opener.end]]));
  const runOf = new Map();
  stars.forEach((star, index) => runOf.set(star, stars[index - 1]?.token === star.token - 1 ? runOf.get(stars[index - 1]) : star));
  // Emphasis uses up the asterisks on both its sides.
  const uneven = new Set(stars.filter((star) => !paired.has(star)).map((star) => runOf.get(star)));
  for (const opener of openers) {
    const closer = delimiters[opener.end];
    if (uneven.has(runOf.get(opener)) || uneven.has(runOf.get(closer)) || isCode(tokens, opener, closer)) opener.end = -1;
  }
}

export function carefulEmphasis(parser) {
  parser.inline.State = aroundWords(parser.inline.State);
  parser.inline.ruler2.after("balance_pairs", "unpair_code", (state) => {
    for (const each of [state, ...state.tokens_meta]) if (each?.delimiters) unpairCode(state.tokens, each.delimiters);
  });
}
