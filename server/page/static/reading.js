/** Reads one reply aloud at a time. */

import { call } from "./api.js";
import { current } from "./current.js";
import { isEditing } from "./editor.js";
import { checkServed, explained } from "./models.js";
import { Player } from "./player.js";
import { piecesOf, proseOf } from "./prose.js";
import { announce, onChange } from "./store.js";

let reading;

export const isReadingAloud = () => Boolean(reading);
/** "preparing", "speaking" or nothing. */
export const readingOf = (turn) => (reading?.turn.id === turn.id ? reading.phase : undefined);
/** A reply in a format is shown as code. */
export const hasProse = ({ role, format, text }) => role === "assistant" && !format && Boolean(proseOf(text));

export async function readAloud(turn) {
  checkServed("speech");
  stopReading();
  const [player, request] = [new Player(), new AbortController()];
  const own = (reading = { turn, player, request, phase: "preparing", conversationId: current.id, leaf: current.leaf });
  announce();

  function noteSound() {
    if (own.phase === "preparing") announce();
    own.phase = "speaking";
  }

  try {
    for (const input of piecesOf(proseOf(turn.text))) {
      const earlier = player.played;
      const response = await call("v1/audio/speech", { body: { input, response_format: "pcm" }, signal: request.signal });
      await player.queue(response, noteSound);
      // The server stays one piece ahead of the listener, and no further.
      await earlier;
    }
    await player.played;
  } catch (error) {
    if (!request.signal.aborted) throw explained(error, "speech");
  } finally {
    if (reading === own) stopReading();
  }
}

/** Gives whether anything was being read. */
export function stopReading() {
  if (!reading) return false;
  reading.request.abort();
  reading.player.close();
  reading = undefined;
  announce();
  return true;
}

onChange(() => {
  if (!reading) return;
  const { conversationId, leaf, turn } = reading;
  if (current.id !== conversationId || current.leaf !== leaf || isEditing(current, turn)) stopReading();
});
