/** Files that are chosen, pasted or dropped, for the message that is being written or edited. */

import { current } from "./current.js";
import { byId, returnToMessage } from "./dom.js";
import { fileFrom, previews } from "./files.js";
import { newId } from "./ids.js";
import { refreshLimit } from "./limits.js";
import { chosenModel } from "./models.js";
import { showingProblems } from "./problems.js";
import { onChange } from "./store.js";

/** By an editor's node, what takes a file's id for it. A reply's editor has nothing. */
const takers = new WeakMap();
let reading = Promise.resolve();
let chosenFor;
let lastEditor;
let drawnFiles;

/** Settles when every file that was given has been read. */
export const filesRead = () => reading;

export const addFileToDraft = (conversation, id) => conversation.setDraft({ files: [...conversation.draft.files, id] });

export function takeFiles(editor, take) {
  takers.set(editor, take);
  editor.addEventListener("focusin", () => (lastEditor = editor));
}

/** Without an editor, they are for the draft. */
export function chooseFiles(editor) {
  chosenFor = editor;
  byId("files").click();
}

const attach = showingProblems(async (given, editor) => {
  const conversation = current;
  const take = editor ? takers.get(editor) : (id) => addFileToDraft(conversation, id);
  if (!take) throw new Error("A reply cannot have files. Add them to a message of your own.");
  const read = refreshLimit(chosenModel()).then(() => Promise.allSettled(given.map(fileFrom)));
  const attached = reading.then(() => read).then((outcomes) => {
    for (const { value: file } of outcomes.filter(({ value }) => value)) {
      const id = newId();
      conversation.setFile(id, file);
      take(id);
    }
    return outcomes.filter(({ reason }) => reason);
  });
  const failed = await (reading = attached);
  if (failed.length) throw new Error(failed.map(({ reason }) => reason.message).join(" "));
});

/** What lands on neither an editor nor the message box goes to the question that is being edited, if one is. */
function editorAt(target) {
  const own = target.closest?.(".editor, #composer");
  if (own) return own.id === "composer" ? undefined : own;
  const open = [...document.querySelectorAll(".user .editor")];
  return open.includes(lastEditor) ? lastEditor : open.at(-1);
}

function detach(id) {
  current.setDraft({ files: current.draft.files.filter((other) => other !== id) });
  current.dropUnused([id]);
  returnToMessage();
}

byId("attach").onclick = () => chooseFiles();
byId("files").onchange = ({ target }) => {
  attach([...target.files], chosenFor);
  [target.value, chosenFor] = ["", undefined];
};
addEventListener("paste", (event) => {
  const { files: pasted, types } = event.clipboardData;
  // Office programs put a picture of the copied text beside the text.
  const isText = types.includes("text/plain") && types.includes("text/html");
  if (!pasted.length || isText) return;
  event.preventDefault();
  attach([...pasted], editorAt(event.target));
});
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  attach([...event.dataTransfer.files], editorAt(event.target));
});

onChange(() => {
  const { files } = current.draft;
  const wanted = [current.id, ...files.filter((id) => current.file(id))].join();
  if (drawnFiles !== wanted) byId("attached").replaceChildren(...previews(current, files, detach));
  drawnFiles = wanted;
});
