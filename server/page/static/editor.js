/** Editing a turn. The unfinished edit is stored like a draft, and the result is a new version. */

import { addFileToDraft, chooseFiles, filesRead, takeFiles } from "./attachments.js";
import { assign, button, element, isSendKey } from "./dom.js";
import { previews } from "./files.js";
import { showingProblems } from "./problems.js";
import { ask } from "./replying.js";

const fieldOf = (turn) => `edit-${turn.id}`;
/** An editor takes the focus when it was asked for here, not after a reload or from another tab. */
let askedFor;

export const isEditing = (conversation, turn) => Boolean(conversation.unsent.get(fieldOf(turn)));

export function startEditing(conversation, turn) {
  askedFor = turn.id;
  conversation.unsent.set(fieldOf(turn), { text: turn.text, files: turn.files });
}

export function editorFor(conversation, turn) {
  const { role, parent, model, format } = turn;
  const edit = () => conversation.unsent.get(fieldOf(turn));
  const change = (parts) => {
    const { files } = edit();
    conversation.unsent.set(fieldOf(turn), parts && { ...edit(), ...parts });
    conversation.dropUnused(files);
  };
  const close = () => edit() && change(undefined);
  const isUntouched = () => edit()?.text === turn.text && edit().files.join() === turn.files.join();
  const finish = showingProblems(async () => {
    await filesRead();
    if (!edit()?.text.trim() && !edit()?.files.length) return;
    if (role === "user") ask(conversation, () => ({ ...edit(), parent }));
    else if (!isUntouched()) conversation.add({ role, parent, model, format, text: edit().text, ending: "edited" });
    close();
  });
  const onkeydown = (event) => {
    // Escape would lose what was typed, so it leaves only an edit that has changed nothing.
    const leaves = event.key === "Escape" && !event.isComposing && !event.shiftKey && isUntouched();
    if (!leaves && !isSendKey(event)) return;
    event.preventDefault();
    if (leaves) close();
    else finish();
  };
  const box = element("textarea", { ariaLabel: "Edited text", dir: "auto", onkeydown, oninput: () => change({ text: box.value }) });
  const files = element("div", { className: "row files" });
  const buttons = [button("Cancel", close), button(role === "user" ? "Save and send" : "Save", finish, { className: "primary" })];
  const remove = (id) => change({ files: edit().files.filter((other) => other !== id) });
  const attach = role === "user" ? [button("Attach", () => chooseFiles(node), { className: "quiet", ariaLabel: "Attach a file to the edit" })] : [];
  const controls = element("div", { className: "row" }, [...attach, element("span", { className: "row end" }, buttons)]);
  const node = element("div", { className: "editor" }, [files, box, controls]);
  let drawnFiles;

  // The edit may have been left while the file was read.
  if (role === "user") takeFiles(node, (id) => (edit() ? change({ files: [...edit().files, id] }) : addFileToDraft(conversation, id)));

  function draw() {
    assign(box, { value: edit().text });
    if (drawnFiles !== edit().files) files.replaceChildren(...previews(conversation, (drawnFiles = edit().files), remove));
    if (askedFor !== turn.id) return;
    askedFor = undefined;
    box.focus();
  }

  return { draw, node };
}
