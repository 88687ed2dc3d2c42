/** What the server left out or refused, in words. It names a file by its place in the request. */

import { counted } from "./words.js";

const PART = /^messages\[(\d+)\]\.content\[(\d+)\]/;
/** These have no place: the server names all such parts at once. */
const EARLIER = { "messages[].content[].image_url": "earlier images", "messages[].content[].pages": "earlier scanned pages" };
const MOST_PAGES = 8;

/** The part of the request that a field is in, if that is a document. */
function documentAt(request, field) {
  const [, message, part] = PART.exec(field) ?? [];
  return request?.messages[message]?.content?.[part]?.file;
}

export function refusalInWords({ message, param }, request) {
  const file = documentAt(request, param);
  return file ? `${file.filename}: ${message.replace(`Invalid '${param}': `, "")}` : message;
}

/** From the header x-tokenmill-ignored-fields. */
export function lossesInWords(ignored, request) {
  const byFile = Map.groupBy(ignored.split(", "), (field) => documentAt(request, field));
  const { shrunk, leftOut } = Object.groupBy(byFile.get(undefined) ?? [], (field) => (field.endsWith(".resolution") ? "shrunk" : "leftOut"));
  byFile.delete(undefined);
  return [
    ...[...byFile].flatMap(([{ filename }, fields]) => lossesOfDocument(filename, fields.map((field) => field.replace(PART, "")))),
    shrunk && `${counted(shrunk.length, "image")} scaled down`,
    leftOut && `ignored: ${leftOut.map((field) => (Object.hasOwn(EARLIER, field) ? EARLIER[field] : field)).join(", ")}`,
  ].filter(Boolean);
}

function lossesOfDocument(name, fields) {
  const pages = (pattern) => {
    const numbers = fields.map((field) => pattern.exec(field)).filter(Boolean).map(([, index]) => Number(index) + 1);
    const listed = `${numbers.slice(0, MOST_PAGES).join(", ")}${numbers.length > MOST_PAGES ? " and more" : ""}`;
    return listed && `scanned ${numbers.length > 1 ? "pages" : "page"} ${listed} of ${name}`;
  };
  const [unseen, shrunk] = [/^\.pages\[(\d+)\]$/, /^\.pages\[(\d+)\]\.resolution$/].map(pages);
  return [
    fields.includes("") && `${name} could not be read, and was left out`,
    unseen && `the model did not see ${unseen}`,
    fields.includes(".figures") && `the model did not see the pictures in ${name}`,
    shrunk && `${shrunk} scaled down`,
  ];
}
