/** From settings and turns to the body of a request. */

import { isDocument } from "./files.js";
import { checkSpelling, unwrapped } from "./schemas.js";

const STREAMED = {
  stream: true, stream_options: { include_usage: true }, logprobs: true, top_logprobs: 5, truncation: "auto", return_progress: true,
};
const NUMBERS = ["temperature", "top_p", "max_tokens", "seed"];

/** JavaScript would round a long integer. */
function exactly(value, written) {
  const isLong = Number.isInteger(value) && !Number.isSafeInteger(value) && /^-?[1-9]\d*$/.test(written);
  return isLong && JSON.rawJSON ? JSON.rawJSON(written) : value;
}

const parseExactly = (text) => JSON.parse(text, (_, value, { source } = {}) => exactly(value, source));

/** All of a request but its turns, as JSON. A reply keeps this, so its request can be shown later. */
export function requestHead(settings) {
  const messages = settings.system.trim() ? [{ role: "system", content: settings.system }] : [];
  const head = { model: settings.model, messages };
  for (const name of NUMBERS) if (settings[name]) head[name] = exactly(Number(settings[name]), settings[name]);
  if (settings.reasoning_effort) head.reasoning_effort = settings.reasoning_effort;
  if (settings.format) head.response_format = responseFormat(settings);
  return JSON.stringify({ ...head, ...STREAMED });
}

function responseFormat({ format, schema, regex }) {
  if (format === "regex" && !regex) throw new Error("The regular expression is empty. Write one in Settings, or turn the format off.");
  if (format === "regex") return { type: "regex", regex };
  if (!schema.trim()) return { type: "json_object" };
  return { type: "json_schema", json_schema: { name: "reply", schema: readSchema(schema).schema } };
}

/** Throws if the text is no schema, or has a misspelt keyword. */
export function readSchema(text) {
  let given;
  try {
    given = parseExactly(text);
  } catch (error) {
    throw new Error(`The schema is not JSON: ${error.message}`);
  }
  const schema = unwrapped(given);
  checkSpelling(schema);
  return { schema, wasWrapped: schema !== given };
}

function partFor(file, isOmitted) {
  if (isOmitted) return { type: "text", text: `[${isDocument(file) ? file.name : "image"} omitted]` };
  if (isDocument(file)) return { type: "file", file: { filename: file.name, file_data: file.url } };
  return { type: "image_url", image_url: { url: file?.url } };
}

/** What is sent and what is copied both come from here. A few words stand in for each file in `omitted`. */
export function wholeRequest(head, conversation, turns, omitted = []) {
  const request = parseExactly(head);
  turns.forEach(({ role, text, files }, index) => {
    const said = text.slice(0, turns[index + 1]?.parentLength);
    const parts = files.map((id) => partFor(conversation.file(id), omitted.includes(id)));
    if (parts.length) request.messages.push({ role, content: said ? [...parts, { type: "text", text: said }] : parts });
    else if (said) request.messages.push({ role, content: said });
  });
  return request;
}

export const requestOf = (conversation, reply) => wholeRequest(reply.request, conversation, conversation.pathTo(reply.parent), reply.omitted);
