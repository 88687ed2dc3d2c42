/** From Markdown's tokens straight to elements, with no HTML in between. */

import { copy } from "./clipboard.js";
import { button, element } from "./dom.js";
import { formula } from "./formulas.js";
import { highlighted } from "./highlighting.js";
import { parser } from "./markdown-dialect.js";

/** Each takes its direction from its own first letter. A list or a quote takes it for all its parts. */
const DIRECTED = /^(p|h\d|ul|ol|blockquote|table)$/;

export function markdown(text) {
  const root = element("div");
  build(root, parser.parse(text, {}), text.split(/\r\n?|\n/));
  return [...root.childNodes];
}

/** The button outlasts the text that it was made with, while the reply grows. */
const copyCode = ({ target }) => copy(target.closest(".code-block").querySelector("code").textContent, target);

/** A fence's label may go on after the language, as in `py title="a.py"` or `js:a.js`. */
export function codeBlock(text, label = "", language = /^[\w+#-]*/.exec(label)[0]) {
  const head = [element("span", {}, [label]), button("Copy", copyCode, { ariaLabel: "Copy the code" })];
  const code = element("pre", {}, [element("code", {}, [highlighted(text, language)])]);
  return element("div", { className: "code-block", dir: "ltr" }, [element("div", { className: "code-head" }, head), code]);
}

function build(root, tokens, lines) {
  const open = [root];
  for (const token of tokens) {
    if (token.hidden) continue;
    if (token.nesting > 0) {
      const node = opened(token, open.length === 1);
      open.at(-1).append(token.tag === "table" ? wholeTable(node, lines.slice(...token.map)) : node);
      open.push(node);
    } else if (token.nesting < 0) {
      const node = open.pop();
      if (token.tag === "a" && !node.textContent) node.append(node.href);
    } else if (token.type === "inline") build(open.at(-1), token.children, lines);
    else open.at(-1).append(leaf(token));
  }
}

function opened(token, isOutermost) {
  // The page's own title is its h1.
  const node = element(token.tag.replace(/^h(\d)$/, (_, level) => `h${Math.min(6, Number(level) + 1)}`));
  if (isOutermost && DIRECTED.test(token.tag)) node.dir = "auto";
  if (token.tag === "li" && token.info) node.value = Number(token.info);
  // It may be a line of a diff.
  if (token.tag === "ul" && token.markup === "+") node.className = "plus";
  if (token.attrGet("style")) node.style.textAlign = token.attrGet("style").split(":")[1];
  if (token.tag === "a") {
    const href = token.attrGet("href");
    Object.assign(node, { href, title: [token.attrGet("title"), href].filter(Boolean).join(": "), target: "_blank", rel: "noreferrer" });
  }
  return node;
}

function leaf({ type, content, info, meta }) {
  if (type === "formula") return formula(meta.latex, meta.isDisplayed) ?? content;
  if (type === "formula_block") return formula(meta.latex, true) ?? codeBlock(content);
  if (type === "fence" && info.trim() === "math") return formula(content, true) ?? codeBlock(content.trimEnd(), "math");
  if (type === "indented_text") return element("p", { dir: "auto" }, [content]);
  if (type === "fence" || type === "code_block") return codeBlock(content.replace(/\n$/, ""), info.trim());
  if (type === "code_inline") return element("code", { dir: "ltr" }, [content]);
  if (type === "softbreak" || type === "hardbreak") return element("br");
  return type === "hr" ? element("hr") : content;
}

/** A table drops the cells that its head has no column for, so such a one is shown as written. */
function wholeTable(table, lines) {
  const cells = (line) => line.replace(/^[\s>]*\|?|\|\s*$/g, "").split(/(?<!\\)\|/).length;
  const isWhole = lines.slice(2).every((line) => cells(line) <= cells(lines[1]));
  return isWhole ? table : codeBlock(lines.join("\n"));
}
