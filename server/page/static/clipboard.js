import { byId, element } from "./dom.js";

const SHOWN_MILLISECONDS = 1500;
const timers = new WeakMap();

/** Says how it went on the button that asked for it. */
export async function copy(text, button) {
  const isCopied = await navigator.clipboard?.writeText(text).then(() => true, () => false) || copyBySelection(text, button);
  byId("announcement").textContent = button.dataset.outcome = isCopied ? "Copied" : "Not copied";
  clearTimeout(timers.get(button));
  timers.set(button, setTimeout(() => delete button.dataset.outcome, SHOWN_MILLISECONDS));
}

/** Browsers keep the clipboard's API from pages that are neither local nor on HTTPS. */
function copyBySelection(text, button) {
  const box = element("textarea", { value: text, readOnly: true, className: "unseen" });
  button.after(box); // Outside an open dialog, nothing can be selected.
  box.select();
  const isCopied = document.execCommand("copy");
  box.remove();
  button.focus();
  return isCopied;
}
