/** From the settings to a request, and from a request to code. */

import { hasKey } from "./api.js";
import { byId } from "./dom.js";

export const options = byId("options").elements;

export function chatRequest(messages) {
  const system = options.system.value.trim() ? [{ role: "system", content: options.system.value }] : [];
  const request = { model: byId("model").value, messages: [...system, ...messages] };
  for (const input of byId("options").querySelectorAll("input")) {
    if (!input.validity.valid) throw new Error(`${input.labels[0].textContent.trim()}: ${input.validationMessage}`);
    if (input.value) request[input.name] = exactly(input.valueAsNumber, input.value);
  }
  if (options.format.value) request.response_format = responseFormat(options.constraint.value);
  return request;
}

/** JavaScript would round a long integer. */
function exactly(value, written) {
  const isLong = Number.isInteger(value) && !Number.isSafeInteger(value) && /^-?[1-9]\d*$/.test(written);
  return isLong && JSON.rawJSON ? JSON.rawJSON(written) : value;
}

function responseFormat(text) {
  if (options.format.value === "regex") return { type: "regex", regex: text };
  try {
    return { type: "json_schema", json_schema: { name: "reply", schema: JSON.parse(text, (_, value, { source } = {}) => exactly(value, source)) } };
  } catch (error) {
    throw new Error(`The schema is not JSON: ${error.message}`);
  }
}

const baseUrl = () => new URL("v1", location.href).href;
const shellWord = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

export function asCurl(request) {
  const key = hasKey() ? ' -H "Authorization: Bearer $OPENAI_API_KEY"' : "";
  return `curl ${shellWord(`${baseUrl()}/chat/completions`)}${key} -d ${shellWord(JSON.stringify(request, null, 2))}`;
}

export function asPython(request) {
  return [
    "from openai import OpenAI",
    "",
    `client = OpenAI(base_url=${python(baseUrl())}${hasKey() ? ")  # reads OPENAI_API_KEY" : ', api_key="none")'}`,
    "reply = client.chat.completions.create(",
    ...Object.entries(request).map(([name, value]) => `    ${name}=${python(value)},`),
    ")",
    "print(reply.choices[0].message.content)",
  ].join("\n");
}

function python(value) {
  if (Array.isArray(value)) return `[${value.map(python).join(", ")}]`;
  if (value && typeof value === "object" && !JSON.isRawJSON?.(value)) {
    return `{${Object.entries(value).map((pair) => pair.map(python).join(": ")).join(", ")}}`;
  }
  const json = JSON.stringify(value);
  return { true: "True", false: "False", null: "None" }[json] ?? json;
}
