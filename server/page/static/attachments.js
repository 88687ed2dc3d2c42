/** The files of the message that is being written: chosen, pasted or dropped. */

import { newId } from "./conversation.js";
import { current } from "./current.js";
import { byId, returnToMessage, showingProblems } from "./dom.js";
import { fileFrom, previews } from "./files.js";
import { onChange } from "./store.js";

const chooser = byId("files");
let reading = Promise.resolve();
let drawnFiles;

/** Settles when every file that was given has been read. */
export const filesRead = () => reading;

const attach = showingProblems(async (given) => {
  const conversation = current;
  const read = Promise.allSettled(given.map(fileFrom));
  const attached = reading.then(() => read).then((outcomes) => {
    for (const { value: file } of outcomes.filter(({ value }) => value)) {
      const id = newId();
      conversation.setFile(id, file);
      conversation.setDraft({ files: [...conversation.draft.files, id] });
    }
    return outcomes.filter(({ reason }) => reason);
  });
  const failed = await (reading = attached);
  if (failed.length) throw new Error(failed.map(({ reason }) => reason.message).join(" "));
});

function detach(id) {
  current.setDraft({ files: current.draft.files.filter((other) => other !== id) });
  current.setFile(id, undefined);
  returnToMessage();
}

byId("attach").onclick = () => chooser.click();
chooser.onchange = () => {
  attach([...chooser.files]);
  chooser.value = "";
};
addEventListener("paste", (event) => {
  const { files: pasted, types } = event.clipboardData;
  // Office programs put a picture of the copied text beside the text.
  const isText = types.includes("text/plain") && types.includes("text/html");
  if (!pasted.length || isText) return;
  event.preventDefault();
  attach([...pasted]);
});
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  attach([...event.dataTransfer.files]);
});

onChange(() => {
  const { files } = current.draft;
  if (drawnFiles !== files.join()) byId("attached").replaceChildren(...previews(current, files, detach));
  drawnFiles = files.join();
});
