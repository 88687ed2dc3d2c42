/** Buttons above the message box for what other tabs have left unsent in this conversation. */

import { current } from "./current.js";
import { button, byId, patch, returnToMessage } from "./dom.js";
import { announce, onChange } from "./store.js";

const MOST_CHARACTERS = 200;

function show({ target }) {
  current.unsent.take(target.value);
  announce();
  returnToMessage();
}

onChange(() => {
  const { unsent } = current;
  const offer = (slot) => {
    const about = unsent.get("draft", slot)?.slice(0, MOST_CHARACTERS) || (unsent.get("attached", slot)?.length ? "files" : "an edit");
    return button(`Other draft: ${about}`, show, { value: slot, className: "quiet note", title: "Show it in place of this one, which is kept" });
  };
  patch(byId("other-drafts"), unsent.slots.filter((slot) => slot !== unsent.slot).map(offer));
});
