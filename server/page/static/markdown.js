/** The Markdown that chat models write, straight to elements. It has no HTML and no images. */

import { element } from "./dom.js";

const FENCE = /^\s*(`{3,}(?!.*`)|~{3,})/;
const HEADING = /^(#{1,6}) +(.*)/;
const RULE = /^(-{3,}|\*{3,}|_{3,})\s*$/;
const QUOTE = /^> ?/;
const ITEM = /^ ?(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[\s|:-]+$/;
const DEEPEST = 12;
const INLINE = new RegExp(
  [
    /\\(?<escaped>[^\w\s])/,
    /(?<ticks>`{1,3})(?<code>[^`]+)\k<ticks>/,
    /(?<pair>\*\*|(?<!\w)__)(?<strong>\S.{0,500}?)\k<pair>(?![*_])/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_](?:[^*_]*[^\s*_])?)\k<mark>(?![\w*])/,
    /\[(?<label>[^\][]+)\]\((?<href>https?:\/\/(?:[^\s()]|\([^\s()]*\))+)\)/,
  ].map((part) => part.source).join("|"),
  "g",
);

export const markdown = (text) => [...blocks(text.split("\n"), 0)];

function* blocks(lines, depth) {
  const takeWhile = (belongs) => {
    const end = lines.findIndex((line, index) => !belongs(line, lines[index + 1]));
    return lines.splice(0, end < 0 ? lines.length : end);
  };
  while (lines.length) {
    const line = lines.shift();
    const nests = depth < DEEPEST;
    let found;
    if (!line.trim()) continue;
    if ((found = line.match(FENCE))) {
      const code = takeWhile((next) => !next.trim().startsWith(found[1]));
      lines.shift();
      yield codeBlock(code.join("\n"));
    } else if ((found = line.match(HEADING))) {
      yield element(`h${Math.min(6, found[1].length + 1)}`, {}, inline(found[2]));
    } else if (RULE.test(line)) {
      yield element("hr");
    } else if (nests && QUOTE.test(line)) {
      const quoted = [line, ...takeWhile((next) => QUOTE.test(next))];
      yield element("blockquote", {}, blocks(quoted.map((next) => next.replace(QUOTE, "")), depth + 1));
    } else if (nests && (found = line.match(ITEM))) {
      const isSibling = (next) => ITEM.test(next) && !next.match(ITEM)[1] === !found[1];
      const listed = [line, ...takeWhile((next) => isSibling(next) || /^( {2}|\t|$)/.test(next))];
      yield element(found[1] ? "ol" : "ul", { start: found[1] ?? 1 }, items(listed, depth));
    } else if (startsTable(line, lines[0])) {
      const [, ...rows] = takeWhile((next) => next.includes("|"));
      yield element("table", {}, [tableRow(line, "th"), ...rows.map((row) => tableRow(row, "td"))]);
    } else {
      const goesOn = (next, after) =>
        next.trim() && !startsTable(next, after) && ![FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(next));
      yield element("p", {}, inline([line, ...takeWhile(goesOn)].join("\n")));
    }
  }
}

const startsTable = (line, next = "") => line.includes("|") && TABLE_RULE.test(next);

export const codeBlock = (text) => element("pre", {}, [element("code", {}, [text])]);

function items(lines, depth) {
  const grouped = [];
  for (const line of lines) {
    if (ITEM.test(line)) grouped.push([line.replace(ITEM, "")]);
    else grouped.at(-1).push(line.replace(/^( {2,3}|\t)/, ""));
  }
  return grouped.map((item) => element("li", {}, blocks(item, depth + 1)));
}

function tableRow(line, tag) {
  const cells = line.trim().replace(/^\||\|$/g, "").split("|");
  return element("tr", {}, cells.map((cell) => element(tag, {}, inline(cell.trim()))));
}

function* inline(text) {
  let end = 0;
  for (const match of text.matchAll(INLINE)) {
    const { escaped, code, strong, em, label, href } = match.groups;
    yield text.slice(end, match.index);
    if (escaped) yield escaped;
    else if (code) yield element("code", {}, [code]);
    else if (href) yield element("a", { href, title: href, target: "_blank", rel: "noreferrer" }, [label]);
    else yield element(strong ? "strong" : "em", {}, inline(strong ?? em));
    end = match.index + match[0].length;
  }
  yield text.slice(end);
}
