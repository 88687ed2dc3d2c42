/** The dialog that shows a request as code. */

import { copy } from "./clipboard.js";
import { byId } from "./dom.js";
import { currentKey } from "./key.js";

const baseUrl = () => new URL("v1", location.href).href;
const shellWord = (text) => `'${text.replaceAll("'", `'\\''`)}'`;
const asJson = (request) => JSON.stringify(request, null, 2);

/** The body comes on standard input, since a file is too long for an argument. */
function asCurl(request) {
  const key = currentKey() ? ' -H "Authorization: Bearer $OPENAI_API_KEY"' : "";
  const url = shellWord(`${baseUrl()}/chat/completions`);
  return `curl -N ${url}${key} -H 'Content-Type: application/json' --data-binary @- <<'END'\n${asJson(request)}\nEND`;
}

/** The SDK has no arguments for these two in a chat. An older reply's request has only the first. */
function asPython({ truncation, return_progress, ...known }) {
  return [
    "from openai import OpenAI",
    "",
    `client = OpenAI(base_url=${python(baseUrl())}${currentKey() ? ")  # reads OPENAI_API_KEY" : ', api_key="none")'}`,
    "stream = client.chat.completions.create(",
    ...Object.entries({ ...known, extra_body: { truncation, ...(return_progress && { return_progress }) } }).map(([name, value]) => `    ${name}=${python(value)},`),
    ")",
    "for chunk in stream:",
    "    for choice in chunk.choices:",
    '        print(choice.delta.content or "", end="", flush=True)',
    "print()",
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

const LANGUAGES = { curl: asCurl, Python: asPython, JSON: asJson };

export function showRequest(title, request) {
  const code = () => LANGUAGES[byId("language").value](request);
  // A browser takes seconds to lay out a file's base64. With `{200,}`, megabytes of it overflow the stack.
  const draw = () => (byId("snippet").textContent = code().replace(/(;base64,[\w+/]{40})[\w+/=]{200}[\w+/=]*/g, "$1… (copied whole)"));
  byId("request-title").textContent = title;
  byId("language").onchange = draw;
  byId("copy-request").onclick = ({ target }) => copy(code(), target);
  draw();
  byId("request-dialog").showModal();
}
