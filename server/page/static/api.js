import { byId } from "./dom.js";

const KEY = "tokenmill-key";

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

/** Asks for a key whenever the server does. Throws the server's own words. */
export async function call(path, body, signal) {
  for (;;) {
    const headers = hasKey() ? { authorization: `Bearer ${sessionStorage.getItem(KEY)}` } : {};
    const sent = body ? { method: "POST", body: JSON.stringify(body) } : {};
    const response = await fetch(path, { headers, signal, ...sent }).catch((error) => {
      throw signal?.aborted ? error : new Error("The server does not answer. Is it still running?");
    });
    if (response.ok) return response;
    const { error } = await response.json().catch(() => ({}));
    if (response.status === 401 && (await askForKey())) continue;
    const message = error?.message ?? `The server answered with status ${response.status}.`;
    throw Object.assign(new Error(message), { code: error?.code });
  }
}

export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const brokenOff = new Error("The connection broke off before the end.");
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw brokenOff;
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

async function askForKey() {
  const dialog = byId("key-dialog");
  byId("key-reason").textContent = hasKey() ? "The server refused that key." : "This server needs a key.";
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  if (dialog.returnValue) sessionStorage.setItem(KEY, byId("key").value.trim());
  return Boolean(dialog.returnValue);
}
