/**
 * A plugin for markdown-it that tells LaTeX from prices, shell variables and patterns.
 * A formula's token has its source as `content`, and `{ latex, isDisplayed }` as `meta`.
 */

import { INTERRUPTS, lineAt } from "./markdown-lines.js";

const COMMAND = /\\[a-z]{2}/i;
const OPERATOR = /[=^_+<>]/;
const PROSE = /\b[a-z]{2,}\s+[a-z]{2,}\b|[\s(](and|or|to|per)\s|"|\*\*(\s|$)|^[,;:)/]|[,;:(/]$/i;

const isLikely = (latex) => COMMAND.test(latex) || !PROSE.test(latex);
/** Between spaces, a dollar is as often a shell's prompt or a currency. */
const isSure = (latex) => COMMAND.test(latex) || (isLikely(latex) && (OPERATOR.test(latex) || /^[^a-z]*(\b[a-z]\b[^a-z]*)+$/i.test(latex)));
const betweenDollars = (latex) => (/^\s|\s$/.test(latex) ? isSure(latex) : isLikely(latex));

const INLINE = [
  // In sed and grep these brackets make a group.
  { pattern: /(?<!\bs\/\S{0,80}|['^\\])\\\((.{1,1000}?)\\\)/sy, isFormula: () => true },
  // Markdown's own escapes, as in \[1\], look the same.
  { pattern: /\\\[(.{1,1000}?)\\\]/sy, isFormula: (latex) => COMMAND.test(latex) || OPERATOR.test(latex), isDisplayed: true },
  { pattern: /(?<!\$)\$\$([^$`]{1,1000})\$\$(?!\$)/y, isFormula: betweenDollars, isDisplayed: true },
  { pattern: /(?<![\w$])\$((?!\s)(?:\\\$|[^$\n`]){1,300}(?<![\s\\])| [^$\n`]{1,300} )\$(?=th\b|[^\w${(]|$)/y, isFormula: betweenDollars },
];

function inlineFormula(state, silent) {
  if (!"$\\".includes(state.src[state.pos])) return false;
  for (const { pattern, isFormula, isDisplayed = false } of INLINE) {
    pattern.lastIndex = state.pos;
    const [source, latex] = pattern.exec(state.src) ?? [];
    if (!source || state.pos + source.length > state.posMax || !isFormula(latex)) continue;
    if (!silent) Object.assign(state.push("formula", "", 0), { content: source, meta: { latex, isDisplayed } });
    state.pos += source.length;
    return true;
  }
  return false;
}

const OPENING = /^(?:\$\$|\\\[|\\begin\{((?:equation|align|alignat|gather|multline|aligned|cases|[pbvBV]?matrix)\*?)\})/;

/** On lines of its own, where its `+` and `-` would otherwise begin a list. */
function blockFormula(state, first, end, silent) {
  const [opener, environment] = OPENING.exec(lineAt(state, first)) ?? [];
  if (!opener) return false;
  const closer = environment ? `\\end{${environment}}` : { $$: "$$", "\\[": "\\]" }[opener];
  const textOf = (line) => lineAt(state, line).slice(line === first ? opener.length : 0).trim();
  let last = first;
  // Only an opener that is alone on its line is sure enough to reach past an empty one.
  while (last < end && !textOf(last).includes(closer) && !(textOf(first) && state.isEmpty(last))) last++;
  if (last === end || !textOf(last).endsWith(closer) || textOf(last).indexOf(closer) !== textOf(last).lastIndexOf(closer)) return false;
  const content = state.getLines(first, last + 1, state.sCount[first], false).trim();
  const latex = environment ? content : content.slice(opener.length, -closer.length);
  if (!environment && textOf(first) && !isSure(latex)) return false;
  if (silent) return true;
  state.line = last + 1;
  Object.assign(state.push("formula_block", "", 0), { content, meta: { latex, isDisplayed: true } });
  return true;
}

export function formulas(parser) {
  parser.inline.ruler.before("backticks", "formula", inlineFormula);
  parser.block.ruler.before("fence", "formula", blockFormula, INTERRUPTS);
}
