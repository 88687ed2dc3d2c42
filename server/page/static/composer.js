/** The message that is being written, and the ways to send one. */

import { newId } from "./conversation.js";
import { current } from "./current.js";
import { assign, button, byId, isSendKey, isTouchScreen, showingProblems } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { imageFrom, thumbnails } from "./images.js";
import { chosenModel } from "./models.js";
import { ask, runningReplyId, stopReply } from "./replying.js";
import { requestHead, wholeRequest } from "./request.js";
import { checkSettings, useExampleFormat } from "./settings.js";
import { showRequest } from "./snippets.js";
import { onChange } from "./store.js";
import { scrollToEnd } from "./transcript.js";

const [question, files] = ["question", "files"].map(byId);
/** Settles when every file that was given has been read. */
let reading = Promise.resolve();
let drawnImages;

const isEmpty = ({ text, images }) => !text.trim() && !images.length;

const send = showingProblems(async () => {
  const conversation = current;
  await reading;
  if (conversation !== current || isEmpty(current.draft)) return;
  ask(current, { ...current.draft, parent: current.shown.at(-1)?.id ?? null });
  current.setDraft({ text: "", images: [] });
  scrollToEnd();
});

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
  question.focus();
}

question.oninput = () => current.setDraft({ text: question.value });
question.onkeydown = (event) => {
  if (!isSendKey(event)) return;
  event.preventDefault();
  send();
};
// Stop never takes Send's place, so the second click of a double click finds Send with nothing to send.
byId("send").onclick = ({ detail: clicks }) => {
  if (clicks < 2) send();
  if (!isTouchScreen()) question.focus();
};
byId("stop").onclick = () => {
  stopReply(current);
  question.focus();
};
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing && !document.querySelector("dialog[open]")) stopReply(current);
});

byId("attach").onclick = () => files.click();
files.onchange = () => {
  attach([...files.files]);
  files.value = "";
};
question.onpaste = (event) => {
  const { files: pasted, types } = event.clipboardData;
  // Office programs put a picture of the copied text beside the text.
  const isText = types.includes("text/plain") && types.includes("text/html");
  if (!pasted.length || isText) return;
  event.preventDefault();
  attach([...pasted]);
};
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  attach([...event.dataTransfer.files]);
});

for (const [title, example] of Object.entries(EXAMPLES)) {
  byId("examples").append(button(title, showingProblems(() => {
    if (current.shown.length) return;
    useExampleFormat(example);
    ask(current, { text: example.question, images: [], parent: null });
    question.focus();
  })));
}

byId("show-next-request").onclick = showingProblems(() => {
  checkSettings();
  const next = { role: "user", ...(isEmpty(current.draft) ? { text: "Hello!", images: [] } : current.draft) };
  const head = requestHead({ ...current.settings, model: chosenModel() });
  showRequest("The next request", wholeRequest(head, current, [...current.shown, next]));
});

onChange(() => {
  const { text, images } = current.draft;
  const isRunning = Boolean(runningReplyId(current));
  assign(question, { value: text });
  byId("stop").hidden = !isRunning;
  byId("send").ariaDisabled = String(isRunning);
  if (drawnImages !== images.join()) byId("attached").replaceChildren(...thumbnails(current, images, detach));
  drawnImages = images.join();
});
