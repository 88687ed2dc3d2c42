/** A plugin for markdown-it that keeps a line's indentation, and its first marks where they begin no block. */

import MarkdownIt from "./markdown-it/markdown-it.esm.min.mjs";

export const INTERRUPTS = { alt: ["paragraph", "reference", "blockquote", "list"] };
export const lineAt = (state, line) => state.src.slice(state.bMarks[line] + state.tShift[line], state.eMarks[line]);

const usualRule = (name) => new MarkdownIt("zero").enable(name).block.ruler.getRules("")[0];
const isIndented = (state, line) => state.sCount[line] > state.blkIndent;

/** As in a crontab, or in a drawing. */
const STARRED = /^\*(\s*$|\s+\*(\s|$)|(\s+[\d*,/-]+){2}(\s+([\d*,/-]+|[A-Z,-]{3,})){2}(\s|$))/;

function isInComment(state, line) {
  while (line > 0 && state.tShift[line] && lineAt(state, line).startsWith("*")) {
    if (lineAt(state, --line).startsWith("/*")) return true;
  }
  return false;
}

const isNoItem = (state, line) => STARRED.test(lineAt(state, line)) || isInComment(state, line);

/** Of asterisks, a rule has three or an unbroken row, and no more of them on the lines beside it. */
function isRule(state, line) {
  const hasOnlyStars = (other) => other >= 0 && other < state.lineMax && /^\*[*\s]*$/.test(lineAt(state, other));
  return !hasOnlyStars(line) || (/^(\* \* \*|\*+)\s*$/.test(lineAt(state, line)) && !hasOnlyStars(line - 1) && !hasOnlyStars(line + 1));
}

const CONDITIONS = {
  // A quote's mark has a space after it, which `>>> 1 + 1` and `>= 3` have not.
  blockquote: { holds: (state, line) => /^>(\s|$)/.test(lineAt(state, line)), ...INTERRUPTS },
  hr: { holds: isRule, ...INTERRUPTS },
  list: { holds: (state, line) => !isNoItem(state, line), alt: ["paragraph", "reference", "blockquote"] },
  // Indented under other text, it is a comment in code.
  heading: { holds: (state, line, silent) => !silent || !isIndented(state, line), alt: ["paragraph", "reference", "blockquote"] },
};

function keepIndentation(parser) {
  const [paragraph, code] = ["paragraph", "code"].map(usualRule);
  parser.block.ruler.at("paragraph", (state, first, ...rest) => {
    paragraph(state, first, ...rest);
    const written = state.getLines(first, state.line, state.blkIndent, false).trimEnd();
    // Many tokenizers begin a reply with a space.
    state.tokens.at(-2).content = first ? written : written.replace(/^ (?=\S)/, "");
    return true;
  });
  parser.block.ruler.at("code", (state, first, ...rest) => {
    const before = state.tokens.at(-1)?.type === "paragraph_close" && state.tokens.at(-2);
    if (!code(state, first, ...rest)) return false;
    const written = state.getLines(first, state.line, state.blkIndent, false);
    // Code without a fence that goes on after an empty line stays in one piece.
    const goesOn = before && /\n\s/.test(before.content);
    Object.assign(state.tokens.at(-1), { content: written, type: goesOn ? "indented_text" : "code_block" });
    return true;
  });
  parser.inline.ruler.at("newline", (state, silent) => {
    if (state.src[state.pos] !== "\n") return false;
    if (!silent) {
      state.pending = state.pending.trimEnd();
      state.push("softbreak", "br", 0);
    }
    state.pos++;
    return true;
  });
}

export function wholeLines(parser) {
  for (const [name, { holds, alt }] of Object.entries(CONDITIONS)) {
    const rule = usualRule(name);
    parser.block.ruler.at(name, (state, line, end, silent) => holds(state, line, silent) && rule(state, line, end, silent), { alt });
  }
  // A list that has begun does not ask its own rule about further items.
  parser.block.ruler.before("list", "no_item", (state, line, _, silent) => silent && isNoItem(state, line), { alt: ["list"] });
  keepIndentation(parser);
}
