/** What the server left out or refused, in words. It names a file by its place in the request. */

import { isDocument } from "./files.js";
import { counted } from "./words.js";

const PART = /^messages\[(\d+)\]\.content\[(\d+)\]/;
/** These have no place: the server names all such parts at once. */
const EARLIER = { "messages[].content[].image_url": "earlier images", "messages[].content[].pages": "earlier scanned pages" };
const SCHEMA = "response_format.";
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

/** A reply that may break a rule of its schema needs more than a note. */
export function schemaWarning(ignored = "") {
  const names = ignored.split(", ").filter((field) => field.startsWith(SCHEMA)).map((field) => `“${unescaped(field.slice(SCHEMA.length))}”`);
  if (!names.length) return "";
  return `This reply was not held to ${names.join(", ")}: the server knows no such keyword or format. Correct the schema in Settings, and regenerate.`;
}

/** An imported reply may have any text here. */
function unescaped(name) {
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

/** The earlier files that did not fit in the request. */
export function omissionsInWords(files) {
  const { images = [], documents = [] } = Object.groupBy(files, (file) => (isDocument(file) ? "documents" : "images"));
  const names = [...documents.map(({ name }) => name), images.length && counted(images.length, "old image")].filter(Boolean);
  return names.length ? `no room in the request for ${names.join(", ")}` : "";
}

/** From the header x-tokenmill-ignored-fields. */
export function lossesInWords(ignored, request) {
  const byFile = Map.groupBy(ignored.split(", ").filter((field) => !field.startsWith(SCHEMA)), (field) => documentAt(request, field));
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
