/** Requests to the server, and their streams. */

import { askForKey, currentKey, noteNoKeyNeeded, noteRefusal } from "./key.js";
import { lasting } from "./problems.js";

const UNREACHABLE = "The server does not answer. Is it still running?";
const LOCKED = "This server needs a key. Press Enter key.";
const PAST = new Map([[UNREACHABLE, "The server did not answer."], [LOCKED, "The server needed a key."]]);
/** One of those two, if the last request met it. */
let fault;

/** Other words for an error whose cause has gone, if it has. */
export const inHindsight = (message) => (message === fault ? undefined : PAST.get(message));

function faultError(message) {
  fault = message;
  return lasting(message, () => fault === message);
}

const refusal = ({ message, code, param }, status) => Object.assign(new Error(message), { status, code, param });

export const brokenOff = () => new Error("The connection broke off before the end.");

/** Asks for a key whenever the server does, unless it is `quiet`. Throws the server's own words. */
export async function call(path, { body, signal, quiet = false } = {}) {
  for (;;) {
    const key = currentKey();
    const headers = key ? { authorization: `Bearer ${key}` } : {};
    const sent = body ? { method: "POST", body: body instanceof FormData ? body : JSON.stringify(body) } : {};
    const response = await fetch(path, { headers, signal, ...sent }).catch((error) => {
      throw signal?.aborted ? error : faultError(UNREACHABLE);
    });
    if (response.status === 401) {
      noteRefusal(key);
      if (currentKey() || (!quiet && (await askForKey()))) continue;
      throw Object.assign(faultError(LOCKED), { status: 401 });
    }
    fault = undefined;
    if (response.ok && !key) noteNoKeyNeeded();
    if (response.ok) return response;
    const { error } = await response.json().catch(() => ({}));
    throw refusal({ message: `The server answered with status ${response.status}.`, ...error }, response.status);
  }
}

/** A stream that was slow to begin has its headers as comments, which go to `onHeader`. */
export async function* events(response, onHeader) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw brokenOff();
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      const [, name, header] = /^: ([\w-]+): (.*)/.exec(line) ?? [];
      if (name) onHeader?.(name, header);
      if (!line.startsWith("data: ")) continue;
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw refusal(event.error);
      yield event;
    }
  }
}
