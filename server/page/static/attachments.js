/** The images of the message that is being written: chosen, pasted or dropped. */

import { newId } from "./conversation.js";
import { current } from "./current.js";
import { byId, returnToMessage, showingProblems } from "./dom.js";
import { imageFrom, thumbnails } from "./images.js";
import { onChange } from "./store.js";

const files = byId("files");
let reading = Promise.resolve();
let drawnImages;

/** Settles when every file that was given has been read. */
export const filesRead = () => reading;

const attach = showingProblems(async (given) => {
  const conversation = current;
  const read = Promise.allSettled(given.map(imageFrom));
  const attached = reading.then(() => read).then((outcomes) => {
    for (const { value: image } of outcomes.filter(({ value }) => value)) {
      const id = newId();
      conversation.setImage(id, image);
      conversation.setDraft({ images: [...conversation.draft.images, id] });
    }
    return outcomes.find(({ reason }) => reason);
  });
  const failed = await (reading = attached);
  if (failed) throw failed.reason;
});

function detach(id) {
  current.setDraft({ images: current.draft.images.filter((other) => other !== id) });
  current.setImage(id, undefined);
  returnToMessage();
}

byId("attach").onclick = () => files.click();
files.onchange = () => {
  attach([...files.files]);
  files.value = "";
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
  const { images } = current.draft;
  if (drawnImages !== images.join()) byId("attached").replaceChildren(...thumbnails(current, images, detach));
  drawnImages = images.join();
});
