/** Conversations to files. docs/page.md describes the format. */

import { FORMAT_VERSION } from "./database.js";
import { element } from "./dom.js";
import { isImage } from "./files.js";

export const EXPORT_FORMAT = "tokenmill-conversations";
const KEEP_MILLISECONDS = 60_000;

function download(title, ending, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  const name = title.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "") || "conversation";
  element("a", { href, download: `${name}.${ending}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_MILLISECONDS);
}

export async function exportJson(chosen, title) {
  await Promise.all(chosen.map((each) => each.load()));
  const conversations = chosen.map(({ shelf, turns }) => (
    { fields: Object.fromEntries(shelf.fields), turns, files: Object.fromEntries(shelf.files) }
  ));
  download(title, "json", "application/json", JSON.stringify({ format: EXPORT_FORMAT, version: FORMAT_VERSION, conversations }));
}

/** A file's name, which can become the title too, must not be read as markup. */
const escaped = (text) => text.replace(/[\\`*_[\]<>&]/g, "\\$&").replace(/\s+/g, " ");
const link = (file) => `${isImage(file) ? "![image]" : `[${escaped(file.name)}]`}(${file.url})`;

/** The branch that is shown, for people to read. */
export async function exportMarkdown(conversation) {
  await conversation.load();
  const { system } = conversation.settings;
  const links = (ids) => ids.map((id) => conversation.file(id)).filter(Boolean).map(link);
  const turns = conversation.shown.flatMap(({ model, files, text }) => [`## ${model ?? "You"}`, ...links(files), text]);
  const parts = [`# ${escaped(conversation.title)}`, ...(system.trim() ? ["## System prompt", system] : []), ...turns];
  download(conversation.title, "md", "text/markdown", `${parts.filter(Boolean).join("\n\n")}\n`);
}
