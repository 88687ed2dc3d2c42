/**
 * From speech to a draft's text. A tab has one dictation at a time, which belongs to the conversation
 * that it began in. Its recording is kept, in memory alone, until its text has arrived or it is discarded.
 */

import { brokenOff, call } from "./api.js";
import { current } from "./current.js";
import { byId } from "./dom.js";
import { addToDraft } from "./draft.js";
import { checkRecordable, record } from "./microphone.js";
import { checkServed, explained, firstFor, loadModel } from "./models.js";
import { showProblem } from "./problems.js";
import { isReadingAloud, stopReading } from "./reading.js";
import { announce, onChange } from "./store.js";

/** A microphone that was forgotten does not stay on. */
const LONGEST_MILLISECONDS = 10 * 60_000;
const SILENCE = "No speech was heard. Check that the right microphone is chosen, and that it is not muted.";

/** Its `phase` is opening, recording, transcribing or failed. */
export let dictation;

function enter(phase, parts) {
  Object.assign(dictation, { phase, ...parts });
  announce();
}

export async function startDictation() {
  checkRecordable();
  checkServed("transcription");
  stopReading();
  const own = (dictation = { conversation: current });
  enter("opening");
  const recording = await record().catch((error) => {
    if (dictation !== own) return;
    discardDictation();
    throw error;
  });
  // It was given up while the browser asked for the microphone.
  if (dictation !== own) return recording?.stop();
  enter("recording", { recording });
  // The model loads while the user speaks.
  if (firstFor("transcription")) loadModel(firstFor("transcription"));
  const limit = setTimeout(recording.stop, LONGEST_MILLISECONDS);
  own.sound = await recording.sound;
  clearTimeout(limit);
  if (dictation === own) await transcribe();
}

/** What was said is kept. Gives whether the microphone was on, or being asked for. */
export function finishRecording() {
  const { phase, recording } = dictation ?? {};
  if (phase === "opening") discardDictation();
  if (phase === "recording") recording.stop();
  return phase === "opening" || phase === "recording";
}

export function discardDictation() {
  dictation?.recording?.stop();
  dictation?.request?.abort();
  dictation = undefined;
  announce();
}

export async function transcribe() {
  const { conversation, sound } = dictation;
  const request = new AbortController();
  enter("transcribing", { request });
  try {
    const text = await textOf(sound, request.signal);
    if (request.signal.aborted) return;
    if (text) deliver(conversation, text);
    else showProblem(new Error(SILENCE));
    discardDictation();
  } catch (error) {
    if (!request.signal.aborted) enter("failed", { problem: explained(error, "transcription") });
  }
}

async function textOf(sound, signal) {
  if (!sound.size) return "";
  const body = new FormData();
  body.set("file", sound, "dictation");
  const response = await call("v1/audio/transcriptions", { body, signal });
  const { text } = await response.json().catch(() => Promise.reject(brokenOff()));
  return text.trim();
}

function deliver(conversation, text) {
  const place = conversation.id === current.id ? "the message" : `the draft of “${conversation.title}”`;
  addToDraft(conversation, text);
  byId("announcement").textContent = `Added to ${place}: ${text}`;
}

/** Whether text is on its way into this conversation's draft. */
export const isDictatingInto = ({ id }) => dictation?.conversation.id === id && dictation.phase !== "failed";

onChange(() => {
  if (!dictation) return;
  if (dictation.conversation.shelf.isDeleted) discardDictation();
  // The microphone is not left on where its bar is not shown, or while the page itself speaks.
  else if (!isDictatingInto(current) || !byId("composer").checkVisibility() || isReadingAloud()) finishRecording();
});
addEventListener("beforeunload", (event) => dictation && dictation.phase !== "opening" && event.preventDefault());
