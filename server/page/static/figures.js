/** The line under a reply: its speed, how it ended, and what the server left out. */

import { lossesInWords, omissionsInWords } from "./losses.js";
import { progressInWords } from "./prompt-progress.js";
import { requestOf } from "./request.js";
import { counted } from "./words.js";

const ENDINGS = { length: "cut at the token limit", stopped: "stopped", edited: "edited by you" };

const duration = (milliseconds) => (milliseconds < 1000 ? `${milliseconds} ms` : `${(milliseconds / 1000).toFixed(1)} s`);

export const endingOf = ({ ending }) => (ending ? ENDINGS[ending] : "unfinished");

export function figuresOf(reply, isRunning, conversation) {
  const { figures = {}, ending, format, text, thoughts, request, progress, omitted = [] } = reply;
  const { firstTokenMs, promptTokens, droppedMessages, ignored } = figures;
  const notes = [
    isRunning && !text && (thoughts ? "Thinking…" : progress ? progressInWords(progress) : "Waiting for the model…"),
    firstTokenMs !== undefined && `first token after ${duration(firstTokenMs)}`,
    pace(figures, format),
    promptTokens && `${promptTokens} in the prompt`,
    !isRunning && endingOf(reply),
    ending === "stop" && !text && "the model wrote nothing",
    droppedMessages && `no room for ${counted(droppedMessages, "old message")}`,
    omissionsInWords(omitted.map((id) => conversation.file(id))),
    ...(ignored ? lossesInWords(ignored, request && requestOf(conversation, reply)) : []),
  ];
  return notes.filter(Boolean).join(" · ");
}

/** A format can hold text back, and a speed taken from its first token would then be false. */
function pace({ replyTokens: count, firstTokenMs, totalMs }, format) {
  if (!count) return "";
  if (format || count < 2 || !(totalMs > firstTokenMs)) return `${counted(count, "token")} in ${duration(totalMs)}`;
  return `${count} tokens at ${((1000 * (count - 1)) / (totalMs - firstTokenMs)).toFixed(1)} tokens/s`;
}
