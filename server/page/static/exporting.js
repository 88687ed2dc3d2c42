/** Conversations to a JSON file. docs/page.md describes the format. */

import { FORMAT_VERSION } from "./database.js";
import { download } from "./download.js";
import { peek } from "./store.js";

export const EXPORT_FORMAT = "tokenmill-conversations";
/** Each conversation has a line between these two, since all of them may be more than a string can hold. */
export const [FIRST_LINE, LAST_LINE] = [`{"format":"${EXPORT_FORMAT}","version":${FORMAT_VERSION},"conversations":[`, "]}"];

async function* lineOf(conversation) {
  const [turns, files] = await Promise.all(["turns", "files"].map((kind) => peek(conversation.id, kind)));
  const fields = Object.fromEntries(conversation.shelf.fields);
  if (fields.leaf && !turns.has(fields.leaf)) throw new Error(`“${conversation.title}” cannot be read from the browser's storage.`);
  const oldestFirst = [...turns.values()].sort((a, b) => a.created - b.created);
  yield `{"fields":${JSON.stringify(fields)},"turns":${JSON.stringify(oldestFirst)},"files":{`;
  for (const [index, entry] of [...files].entries()) yield `${index ? "," : ""}${entry.map((part) => JSON.stringify(part)).join(":")}`;
  yield "}}";
}

async function* partsOf(chosen, onProgress) {
  yield FIRST_LINE;
  for (const [index, conversation] of chosen.entries()) {
    onProgress?.(index);
    yield index ? ",\n" : "\n";
    yield* lineOf(conversation);
  }
  yield `\n${LAST_LINE}\n`;
}

/** Gives the file's size. */
export const exportJson = (chosen, title, onProgress) => download(title, "json", "application/json", partsOf(chosen, onProgress));
