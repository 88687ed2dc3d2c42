/**
 * markdown-it, set up for what models write. CommonMark takes characters out of arithmetic, names,
 * paths and LaTeX. Here, whatever may be one of those stays as it was written.
 */

import { carefulEmphasis } from "./markdown-emphasis.js";
import { formulas } from "./markdown-formulas.js";
import MarkdownIt from "./markdown-it/markdown-it.esm.min.mjs";
import { wholeLines } from "./markdown-lines.js";

export const parser = new MarkdownIt({ html: false, linkify: true }).use(wholeLines).use(carefulEmphasis).use(formulas);
// Only with its scheme is an address a link: `setup.py` and `user@host.name` are none.
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false });

// In turn these would drop backslashes, change `&lt;`, hide `[1]: ...` lines, fetch from other hosts, and drop `===`.
parser.disable(["escape", "entity", "reference", "image", "lheading"]);
// Anything else is more likely code, such as `handlers[0](event)`.
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);
parser.normalizeLinkText = (text) => text;

const LITERAL = /\\[^\s`]|_+/y;

parser.inline.ruler.before("backticks", "literal", (state, silent) => {
  LITERAL.lastIndex = state.pos;
  const [found] = LITERAL.exec(state.src) ?? [];
  if (!found || state.pos + found.length > state.posMax) return false;
  if (!silent) state.pending += found;
  state.pos += found.length;
  return true;
});
