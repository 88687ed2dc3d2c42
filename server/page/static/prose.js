/** What a voice should say of a reply's Markdown, in pieces that the server takes. */

import { parser } from "./markdown-dialect.js";

/** Far below the server's limit, so that little is made in vain when the listener stops. */
const PIECE_LENGTH = 500;
const SAYABLE = /[\p{L}\p{N}]/u;
/** Marks that the page shows as written, and that a voice would name. */
const UNSAID = [
  [/^\[[ xX]\] /, ""],
  [/<br ?\/?>/g, " "],
  [/[_`\\]+|[=~]{2,}|(?<!\S)\*+(?=\p{L})|(?<=[\p{L}.:!?])\*+(?!\S)/gu, " "],
  [/\s+/g, " "],
];

/** A paragraph for each heading, item and row of a table. Blocks of code have none. */
export function proseOf(markdown) {
  const paragraphs = [];
  let [number, cells] = ["", undefined];
  for (const { type, info, children } of parser.parse(markdown, {})) {
    if (type === "list_item_open") number = info && `${info}. `;
    else if (type === "tr_open") cells = [];
    else if (type === "tr_close") {
      paragraphs.push(cells.filter(Boolean).join(", "));
      cells = undefined;
    } else if (type === "inline") {
      (cells ?? paragraphs).push(number + wordsOf(children));
      number = "";
    }
  }
  return paragraphs.filter((paragraph) => SAYABLE.test(paragraph)).join("\n\n");
}

function wordsOf(tokens) {
  const words = tokens.map(({ type, content, meta }, index) => {
    if (type === "formula") return meta.latex;
    const [before, after] = [tokens[index - 1], tokens[index + 1]];
    if (type.endsWith("break")) return " ";
    // Of an address on its own, only the host.
    if (before?.type === "link_open" && before.info === "auto") return content.replace(/^https?:\/\/([^/?#]+).*/i, "$1");
    // An image is read as a link, which leaves its mark.
    return after?.type === "link_open" ? content.replace(/!$/, "") : content;
  });
  return UNSAID.reduce((text, [marks, said]) => text.replace(marks, said), words.join("")).trim();
}

/** Cut between sentences; a long one between words, and a long word anywhere. */
export function piecesOf(prose) {
  const fitting = new RegExp(String.raw`.{1,${PIECE_LENGTH}}(?:\s|$)|.{1,${PIECE_LENGTH}}`, "gsu");
  const pieces = [""];
  for (const { segment } of new Intl.Segmenter(undefined, { granularity: "sentence" }).segment(prose)) {
    for (const part of segment.match(fitting)) {
      if (pieces.at(-1).length + part.length > PIECE_LENGTH) pieces.push("");
      pieces[pieces.length - 1] += part;
    }
  }
  return pieces.map((piece) => piece.trim()).filter(Boolean);
}
