/** Requests to the server, and their streams. */

import { askForKey, currentKey, noteRefusal } from "./key.js";

export const brokenOff = () => new Error("The connection broke off before the end.");

/** Asks for a key whenever the server does, unless it is `quiet`. Throws the server's own words. */
export async function call(path, { body, signal, quiet = false } = {}) {
  for (;;) {
    const key = currentKey();
    const headers = key ? { authorization: `Bearer ${key}` } : {};
    const sent = body ? { method: "POST", body: body instanceof FormData ? body : JSON.stringify(body) } : {};
    const response = await fetch(path, { headers, signal, ...sent }).catch((error) => {
      throw signal?.aborted ? error : new Error("The server does not answer. Is it still running?");
    });
    if (response.ok) return response;
    const { error } = await response.json().catch(() => ({}));
    if (response.status === 401) {
      noteRefusal(key);
      if (currentKey() || (!quiet && (await askForKey()))) continue;
    }
    const message = error?.message ?? `The server answered with status ${response.status}.`;
    throw Object.assign(new Error(message), { status: response.status, code: error?.code, param: error?.param });
  }
}

export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw brokenOff();
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}
