/** The branch that is shown, as Markdown for people to read. */

import { download } from "./download.js";
import { endingOf } from "./figures.js";
import { isImage } from "./files.js";
import MarkdownIt from "./markdown-it/markdown-it.esm.min.mjs";

/** As other programs will read the file. */
const commonMark = new MarkdownIt("commonmark");

/** A file's name, which can become the title too, must not be read as markup. */
const escaped = (text) => text.replace(/[\\`*_[\]<>&]/g, "\\$&").replace(/\s+/g, " ");
const link = (file) => `${isImage(file) ? "![image]" : `[${escaped(file.name)}]`}(${file.url})`;

function fenced(text, language) {
  const fence = "`".repeat((text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length + 1), 3));
  return `${fence}${language}\n${text}\n${fence}`;
}

function endOfHtml(html) {
  const [, tag] = /^\s*<(script|pre|style|textarea)(\s|>|$)/i.exec(html) ?? [];
  const ends = [["<!--", "-->"], ["<?", "?>"], ["<![CDATA[", "]]>"], ["<!", ">"]];
  return tag ? `</${tag}>` : ends.find(([start]) => html.trimStart().startsWith(start))?.[1];
}

/** A fence or a block of HTML that is left open would take in all the turns after it. */
function closed(given) {
  const text = given.trimEnd();
  const { type, map, markup, content } = commonMark.parse(`${text}\n`, {}).findLast((token) => token.nesting === 0) ?? {};
  const lines = text.split(/\r\n?|\n/);
  if (map?.[1] !== lines.length) return text;
  const isOpenFence = type === "fence" && content.split("\n").length === map[1] - map[0];
  const end = isOpenFence ? markup : type === "html_block" && endOfHtml(content);
  if (!end || (!isOpenFence && content.toLowerCase().includes(end.toLowerCase()))) return text;
  // Inside the same list or quote.
  return `${text}\n${/^[^`~<]*/.exec(lines[map[0]])[0].replace(/[^>\s]/g, " ")}${end}`;
}

function partsOf(conversation, turn) {
  const { role, model, files, text, format, ending, error } = turn;
  const links = files.map((id) => conversation.file(id)).filter(Boolean).map(link);
  const body = format && text ? fenced(text, format === "schema" ? "json" : "") : closed(text);
  if (role === "user") return ["## You", ...links, body];
  if (ending === "edited") return [`## ${escaped(model ?? "")}, edited by you`, body];
  const note = error ?? endingOf(turn);
  return [`## ${escaped(model ?? "")}`, body, note && `*(${escaped(note)})*`];
}

export async function exportMarkdown(conversation) {
  await conversation.load();
  const { system } = conversation.settings;
  const turns = conversation.shown.flatMap((turn) => partsOf(conversation, turn));
  const parts = [`# ${escaped(conversation.title)}`, ...(system.trim() ? ["## System prompt", closed(system)] : []), ...turns];
  await download(conversation.title, "md", "text/markdown", parts.filter(Boolean).map((part, index) => `${index ? "\n" : ""}${part}\n`));
}
