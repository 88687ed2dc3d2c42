/** Conversations to a JSON file. docs/page.md describes the format. */

import { FORMAT_VERSION } from "./database.js";
import { download } from "./download.js";
import { peek } from "./store.js";

export const EXPORT_FORMAT = "tokenmill-conversations";
/** Each conversation has a line between these two, since all of them may be more than a string can hold. */
export const [FIRST_LINE, LAST_LINE] = [`{"format":"${EXPORT_FORMAT}","version":${FORMAT_VERSION},"conversations":[`, "]}"];

const separated = (parts, separator) => parts.flatMap((part, index) => (index ? [separator, part] : [part]));

/** A blob, which the browser may keep on disk. */
async function lineOf(conversation) {
  const [turns, files] = await Promise.all(["turns", "files"].map((kind) => peek(conversation.id, kind)));
  const fields = Object.fromEntries(conversation.shelf.fields);
  if (fields.leaf && !turns.has(fields.leaf)) throw new Error(`“${conversation.title}” cannot be read from the browser's storage`);
  const oldestFirst = [...turns.values()].sort((a, b) => a.created - b.created);
  return new Blob([
    `{"fields":${JSON.stringify(fields)},"turns":[`, ...separated(oldestFirst.map((turn) => JSON.stringify(turn)), ","),
    '],"files":{', ...separated([...files].map((entry) => entry.map((part) => JSON.stringify(part)).join(":")), ","), "}}",
  ]);
}

/** Gives the file's size. */
export const exportJson = (chosen, title, onProgress) => download(title, "json", "application/json", async () => {
  const lines = [];
  for (const conversation of chosen) {
    onProgress?.(lines.length);
    lines.push(await lineOf(conversation));
  }
  return [`${FIRST_LINE}\n`, ...separated(lines, ",\n"), `\n${LAST_LINE}\n`];
});
