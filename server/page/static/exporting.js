/** Conversations to files. docs/page.md describes the format. */

import { FORMAT_VERSION } from "./database.js";
import { element } from "./dom.js";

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
    { fields: Object.fromEntries(shelf.fields), turns, images: Object.fromEntries(shelf.images) }
  ));
  download(title, "json", "application/json", JSON.stringify({ format: EXPORT_FORMAT, version: FORMAT_VERSION, conversations }));
}

/** The branch that is shown, for people to read. */
export async function exportMarkdown(conversation) {
  await conversation.load();
  const { system } = conversation.settings;
  const picture = (id) => `![image](${conversation.image(id)?.url})`;
  const turns = conversation.shown.flatMap(({ model, images, text }) => [`## ${model ?? "You"}`, ...images.map(picture), text]);
  const parts = [`# ${conversation.title}`, ...(system.trim() ? ["## System prompt", system] : []), ...turns];
  download(conversation.title, "md", "text/markdown", `${parts.filter(Boolean).join("\n\n")}\n`);
}
