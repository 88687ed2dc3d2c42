/**
 * markdown-it, set up for what models write. CommonMark takes characters out of arithmetic, names,
 * paths and LaTeX. Here, whatever may be one of those stays as it was written.
 */

import MarkdownIt from "./markdown-it/markdown-it.esm.min.mjs";

export const parser = new MarkdownIt({ html: false, linkify: true });
// Only with its scheme is an address a link: `setup.py` and `user@host.name` are none.
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false });

// In turn these would drop backslashes, change `&lt;`, hide `[1]: ...` lines, fetch from other hosts, and drop `===`.
parser.disable(["escape", "entity", "reference", "image", "lheading"]);
// Anything else is more likely code, such as `handlers[0](event)`.
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);
parser.normalizeLinkText = (text) => text;

const LITERAL = new RegExp([
  /\\\(.{1,1000}?\\\)|\\\[.{1,1000}?\\\]|\$\$.{1,1000}?\$\$/, // LaTeX
  /\$(?![\s\d])[^$\n`]{1,300}(?<![\s*])\$(?!\d)/, // The same, but not two prices.
  /\\[^\s`]/,
  /_+/,
].map((part) => part.source).join("|"), "ys");

parser.inline.ruler.before("backticks", "literal", (state, silent) => {
  LITERAL.lastIndex = state.pos;
  const [found] = LITERAL.exec(state.src) ?? [];
  if (!found || state.pos + found.length > state.posMax) return false;
  if (!silent) state.pending += found;
  state.pos += found.length;
  return true;
});

// These scripts put no space around a word.
const UNSPACED = String.raw`\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{scx=Hangul}\p{scx=Thai}\uff00-\uffef`;
const BEFORE_OPENING = new RegExp(String.raw`[\s([>"'~*—–\p{Pi}\p{So}${UNSPACED}]$|^$`, "u");
const AFTER_CLOSING = new RegExp(String.raw`^[\s)\].,:;!?"'~*/—–…،؟\-\p{Pf}${UNSPACED}]|^$`, "u");

/** Asterisks mark only whole words: not in `2**3`, `COUNT(*)`, `"*"`, `*.*` or a glob. */
parser.inline.State = class extends parser.inline.State {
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

const lineAt = (state, line) => state.src.slice(state.bMarks[line] + state.tShift[line], state.eMarks[line]);
const INTERRUPTS = { alt: ["paragraph", "reference", "blockquote", "list"] };

/** A formula on lines of its own is shown as code, or its `+` and `-` would begin a list. */
parser.block.ruler.before("fence", "formula", (state, first, end, silent) => {
  const closer = new Map([["$$", "$$"], ["\\[", "\\]"]]).get(lineAt(state, first).trim());
  if (!closer) return false;
  let last = first + 1;
  while (last < end && !lineAt(state, last).includes(closer)) last++;
  if (last === end) return false;
  if (silent) return true;
  state.line = last + 1;
  state.push("code_block", "code", 0).content = state.getLines(first, state.line, state.sCount[first], false);
  return true;
}, INTERRUPTS);

/** A quote's mark has a space after it, which `>>> 1 + 1` and `>= 3` have not. */
const [blockquote] = new MarkdownIt("zero").enable("blockquote").block.ruler.getRules("");
parser.block.ruler.at("blockquote", (state, first, ...rest) => /^>(\s|$)/.test(lineAt(state, first)) && blockquote(state, first, ...rest), INTERRUPTS);
