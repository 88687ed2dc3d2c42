/** The line under a reply: its speed, how it ended, and what the server left out. */

const ENDINGS = { length: "cut at the token limit", stopped: "stopped", edited: "edited by you" };
const IMAGE_FIELD = "messages[].content[].image_url";
const isResolution = (name) => name.endsWith(".resolution");

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const duration = (milliseconds) => (milliseconds < 1000 ? `${milliseconds} ms` : `${(milliseconds / 1000).toFixed(1)} s`);

export function figuresOf({ figures = {}, ending, format, text, thoughts }, isRunning) {
  const { firstTokenMs, promptTokens, droppedMessages, ignored } = figures;
  const lost = ignored ? ignored.split(", ") : [];
  const leftOut = lost.filter((name) => !isResolution(name)).join(", ");
  const shrunk = lost.filter(isResolution).length;
  const notes = [
    isRunning && !text && (thoughts ? "Thinking…" : "Waiting for the model…"),
    firstTokenMs !== undefined && `first token after ${duration(firstTokenMs)}`,
    pace(figures, format),
    promptTokens && `${promptTokens} in the prompt`,
    ending ? ENDINGS[ending] : !isRunning && "unfinished",
    ending === "stop" && !text && "the model wrote nothing",
    droppedMessages && `no room for ${counted(droppedMessages, "old message")}`,
    shrunk && `${counted(shrunk, "image")} scaled down`,
    leftOut && `ignored: ${leftOut.replace(IMAGE_FIELD, "earlier images")}`,
  ];
  return notes.filter(Boolean).join(" · ");
}

/** A format can hold text back, and a speed taken from its first token would then be false. */
function pace({ replyTokens: count, firstTokenMs, totalMs }, format) {
  if (!count) return "";
  if (format || count < 2 || !(totalMs > firstTokenMs)) return `${counted(count, "token")} in ${duration(totalMs)}`;
  return `${count} tokens at ${((1000 * (count - 1)) / (totalMs - firstTokenMs)).toFixed(1)} tokens/s`;
}
