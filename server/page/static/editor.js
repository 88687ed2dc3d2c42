/** Editing a turn. The unfinished edit is stored like a draft, and the result is a new version. */

import { assign, button, element, isSendKey, showingProblems } from "./dom.js";
import { thumbnails } from "./images.js";
import { ask } from "./replying.js";

const fieldOf = (turn) => `edit-${turn.id}`;
/** An editor takes the focus when it was asked for here, not after a reload or from another tab. */
let askedFor;

export const isEditing = (conversation, turn) => Boolean(conversation.get(fieldOf(turn)));

export function startEditing(conversation, turn) {
  askedFor = turn.id;
  conversation.set(fieldOf(turn), { text: turn.text, images: turn.images });
}

export function editorFor(conversation, turn) {
  const { role, parent, model, format } = turn;
  const edit = () => conversation.get(fieldOf(turn));
  const change = (parts) => conversation.set(fieldOf(turn), { ...edit(), ...parts });
  const close = () => conversation.set(fieldOf(turn), undefined);
  const finish = showingProblems(() => {
    if (!edit()?.text.trim() && !edit()?.images.length) return;
    if (role === "user") ask(conversation, { ...edit(), parent });
    else conversation.add({ role, parent, model, format, text: edit().text, ending: "edited" });
    close();
  });
  const onkeydown = (event) => {
    // Escape would lose what was typed, so it leaves only an edit that has changed nothing.
    const leaves = event.key === "Escape" && !event.isComposing && !event.shiftKey && box.value === turn.text;
    if (!leaves && !isSendKey(event)) return;
    event.preventDefault();
    if (leaves) close();
    else finish();
  };
  const box = element("textarea", { ariaLabel: "Edited text", dir: "auto", onkeydown, oninput: () => change({ text: box.value }) });
  const images = element("div", { className: "row images" });
  const buttons = [button("Cancel", close), button(role === "user" ? "Save and send" : "Save", finish, { className: "primary" })];
  const remove = (id) => change({ images: edit().images.filter((other) => other !== id) });
  let drawnImages;

  function draw() {
    assign(box, { value: edit().text });
    if (drawnImages !== edit().images) images.replaceChildren(...thumbnails(conversation, (drawnImages = edit().images), remove));
    if (askedFor !== turn.id) return;
    askedFor = undefined;
    box.focus();
  }

  return { draw, node: element("div", { className: "editor" }, [images, box, element("div", { className: "row end" }, buttons)]) };
}
