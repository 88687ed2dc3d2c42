/** Which conversations have a reply under way, in this tab or another. Any tab can stop one. */

import { announce, onChange } from "./store.js";

const ROLL_CALL_MILLISECONDS = 2500;
const otherTabs = new BroadcastChannel("tokenmill-running");
/** Both are by conversation's id. A reply goes on while another conversation is shown. */
const [here, elsewhere] = [new Map(), new Map()];

export const runningReplyId = ({ id }) => (here.get(id) ?? elsewhere.get(id))?.replyId;

const tellOf = (id) => otherTabs.postMessage({ type: "state", id, replyId: here.get(id)?.replyId });

/** Gives the signal that the reply is to stop. */
export function noteStart(conversation, replyId) {
  const controller = new AbortController();
  here.set(conversation.id, { conversation, replyId, controller });
  tellOf(conversation.id);
  return controller.signal;
}

export function noteEnd({ id }) {
  here.delete(id);
  tellOf(id);
  announce();
}

export function stopReply({ id }) {
  if (here.has(id)) here.get(id).controller.abort();
  else if (elsewhere.has(id)) otherTabs.postMessage({ type: "stop", id });
}

otherTabs.onmessage = ({ data: { type, id, replyId } }) => {
  if (type === "roll call") for (const each of here.keys()) tellOf(each);
  else if (type === "stop") here.get(id)?.controller.abort();
  else if (replyId) elsewhere.set(id, { replyId, hasAnswered: true });
  else elsewhere.delete(id);
  announce();
};

/** A tab that closes or crashes may not say so. It has to be asked, as a hidden tab's own timers are slowed. */
function callRoll() {
  for (const [id, run] of elsewhere) {
    if (!run.hasAnswered) elsewhere.delete(id);
    run.hasAnswered = false;
  }
  otherTabs.postMessage({ type: "roll call" });
  announce();
}

callRoll();
setInterval(() => elsewhere.size && callRoll(), ROLL_CALL_MILLISECONDS);
onChange(() => here.forEach(({ conversation, controller }) => conversation.shelf.isDeleted && controller.abort()));
