/** The line under a reply: its speed, how it ended, and what the server left out. */

const ENDINGS = { length: "cut at the token limit", stopped: "stopped", edited: "edited by you" };

export function figuresOf({ figures = {}, ending, format, text, thoughts }, isRunning) {
  const { firstTokenMs, promptTokens, droppedMessages, ignored } = figures;
  const notes = [
    isRunning && !text && (thoughts ? "Thinking…" : "Waiting for the model…"),
    firstTokenMs !== undefined && `first token after ${firstTokenMs} ms`,
    pace(figures, format),
    promptTokens && `${promptTokens} in the prompt`,
    ending ? ENDINGS[ending] : !isRunning && "unfinished",
    ending === "stop" && !text && "the model wrote nothing",
    droppedMessages && `${droppedMessages} old messages no longer fit`,
    ignored && `ignored: ${ignored}`,
  ];
  return notes.filter(Boolean).join(" · ");
}

/** A format can hold text back, and a speed taken from its first token would then be false. */
function pace({ replyTokens: count, firstTokenMs, totalMs }, format) {
  if (!count) return "";
  if (format || count < 2 || !(totalMs > firstTokenMs)) return `${count} tokens in ${(totalMs / 1000).toFixed(1)} s`;
  return `${count} tokens at ${((1000 * (count - 1)) / (totalMs - firstTokenMs)).toFixed(1)} tokens/s`;
}
