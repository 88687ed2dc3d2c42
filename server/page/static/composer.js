/** The message that is being written, and the ways to send one. */

import { filesRead } from "./attachments.js";
import { current } from "./current.js";
import { askToKeep } from "./database.js";
import { finishRecording, isDictatingInto } from "./dictation.js";
import { assign, byId, isSendKey, returnToMessage } from "./dom.js";
import { chosenModel } from "./models.js";
import { rechecked, showingProblems } from "./problems.js";
import { ask } from "./replying.js";
import { requestHead, wholeRequest } from "./request.js";
import { filesToOmit } from "./room.js";
import { runningReplyId, stopReply } from "./running.js";
import { checkSettings } from "./settings.js";
import { showRequest } from "./snippets.js";
import { onChange } from "./store.js";
import { scrollToEnd } from "./transcript.js";

const question = byId("question");

const isEmpty = ({ text, files }) => !text.trim() && !files.length;

const send = showingProblems(async () => {
  // The message is not whole yet, and dictated words are to be read before they are sent.
  if (isDictatingInto(current)) return finishRecording();
  const conversation = current;
  await filesRead();
  if (conversation !== current || isEmpty(current.draft)) return;
  ask(current, () => ({ ...current.draft, parent: current.shown.at(-1)?.id ?? null }));
  current.setDraft({ text: "", files: [] });
  scrollToEnd();
  askToKeep();
});

question.oninput = () => current.setDraft({ text: question.value });
question.onkeydown = (event) => {
  if (!isSendKey(event)) return;
  event.preventDefault();
  send();
};
// Stop never takes Send's place, so the second click of a double click finds Send with nothing to send.
byId("send").onclick = ({ detail: clicks }) => {
  if (clicks < 2) send();
  returnToMessage();
};
byId("stop").onclick = () => {
  stopReply(current);
  returnToMessage();
};

byId("show-next-request").onclick = showingProblems(() => {
  const head = rechecked(() => {
    checkSettings();
    return requestHead({ ...current.settings, model: chosenModel() });
  });
  const next = { role: "user", ...(isEmpty(current.draft) ? { text: "Hello!", files: [] } : current.draft) };
  const turns = [...current.shown, next];
  showRequest("The next request", wholeRequest(head, current, turns, filesToOmit(head, current, turns)));
});

onChange(() => {
  const isRunning = Boolean(runningReplyId(current));
  assign(question, { value: current.draft.text });
  byId("stop").hidden = !isRunning;
  byId("send").ariaDisabled = String(isRunning || isDictatingInto(current));
});
