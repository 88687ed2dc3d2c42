/** Editing a turn. The unfinished edit is stored like a draft, and the result is a new version. */

import { assign, button, element, isSendKey, showingProblems } from "./dom.js";
import { previews } from "./files.js";
import { ask } from "./replying.js";

const fieldOf = (turn) => `edit-${turn.id}`;
/** An editor takes the focus when it was asked for here, not after a reload or from another tab. */
let askedFor;

export const isEditing = (conversation, turn) => Boolean(conversation.get(fieldOf(turn)));

export function startEditing(conversation, turn) {
  askedFor = turn.id;
  conversation.set(fieldOf(turn), { text: turn.text, files: turn.files });
}

export function editorFor(conversation, turn) {
  const { role, parent, model, format } = turn;
  const edit = () => conversation.get(fieldOf(turn));
  const change = (parts) => conversation.set(fieldOf(turn), { ...edit(), ...parts });
  const close = () => conversation.set(fieldOf(turn), undefined);
  const finish = showingProblems(() => {
    if (!edit()?.text.trim() && !edit()?.files.length) return;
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
  const files = element("div", { className: "row files" });
  const buttons = [button("Cancel", close), button(role === "user" ? "Save and send" : "Save", finish, { className: "primary" })];
  const remove = (id) => change({ files: edit().files.filter((other) => other !== id) });
  let drawnFiles;

  function draw() {
    assign(box, { value: edit().text });
    if (drawnFiles !== edit().files) files.replaceChildren(...previews(conversation, (drawnFiles = edit().files), remove));
    if (askedFor !== turn.id) return;
    askedFor = undefined;
    box.focus();
  }

  return { draw, node: element("div", { className: "editor" }, [files, box, element("div", { className: "row end" }, buttons)]) };
}
