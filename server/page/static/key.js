/** The API key. It lasts as long as the tab, and is never among what is stored or exported. */

import { byId } from "./dom.js";

const NAME = "tokenmill-key";
const [dialog, input, opener] = ["key-dialog", "key", "show-key"].map(byId);
let key = "";
let asking;

export const currentKey = () => key;

function setKey(value) {
  key = value;
  opener.hidden = false;
  opener.textContent = key ? "Change key" : "Enter key";
  try {
    if (key) sessionStorage.setItem(NAME, key);
    else sessionStorage.removeItem(NAME);
  } catch {
    // Where storage is blocked, the key lasts until a reload.
  }
}

/** Clears a key that the server did not take, unless another has been given since. */
export function noteRefusal(refused) {
  if (refused !== key) return;
  if (key) byId("key-reason").textContent = "The server refused that key.";
  setKey("");
}

/** The server has answered without one. Requests that wait for a key go on. */
export function noteNoKeyNeeded() {
  if (key) return;
  opener.hidden = true;
  if (dialog.open) dialog.close("unneeded");
}

/** Whether a request is worth trying again. Requests that are refused together share the dialog. */
export function askForKey() {
  return (asking ??= new Promise((resolve) => {
    dialog.returnValue = "";
    dialog.onclose = () => {
      if (dialog.returnValue === "use") setKey(input.value.trim());
      input.value = "";
      byId("key-reason").textContent = "This server needs a key.";
      asking = undefined;
      resolve(Boolean(dialog.returnValue));
    };
    dialog.showModal();
  }));
}

try {
  if (sessionStorage.getItem(NAME)) setKey(sessionStorage.getItem(NAME));
} catch {
  // Storage is blocked, so there is no key from before.
}
