/** The microphone's button, and the bar that shows a dictation's state. */

import { current } from "./current.js";
import { dictation, discardDictation, finishRecording, startDictation, transcribe } from "./dictation.js";
import { assign, byId, returnToMessage } from "./dom.js";
import { firstFor, loadOf } from "./models.js";
import { showingProblems, wordsFor } from "./problems.js";
import { onChange } from "./store.js";

const METER_MILLISECONDS = 100;
const [opener, bar, retry, discard] = ["dictate", "dictation", "retry-dictation", "discard-dictation"].map(byId);
let ticker;

/** A second recording would take the place of one whose text has not arrived. */
const isHeld = () => ["transcribing", "failed"].includes(dictation?.phase);

function describe({ phase, conversation }) {
  const whose = conversation.id === current.id ? "" : ` for “${conversation.title}”`;
  const model = firstFor("transcription");
  return {
    opening: "Waiting for the microphone…",
    recording: "Recording",
    transcribing: loadOf(model) ? `Loading ${model}${whose}…` : `Transcribing${whose}…`,
    failed: `The recording${whose} is kept.`,
  }[phase];
}

function drawMeter() {
  const seconds = Math.floor(dictation.recording.seconds());
  assign(byId("dictation-time"), { textContent: `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}` });
  byId("dictation-level").value = dictation.recording.level();
}

function draw() {
  const { phase = "", problem } = dictation ?? {};
  const isRecording = phase === "recording";
  const hadFocus = bar.contains(document.activeElement) || document.activeElement === opener;
  const hasEnded = !phase && Boolean(bar.dataset.phase);
  if (phase !== "failed" && document.activeElement === retry) opener.focus();
  bar.dataset.phase = phase;
  assign(byId("dictation-state"), { textContent: phase && describe(dictation) });
  const words = (phase === "failed" && wordsFor(problem)) || "";
  assign(byId("dictation-problem"), { textContent: words, hidden: !words });
  assign(byId("dictate-label"), { textContent: isRecording ? "Stop recording" : "Dictate" });
  assign(opener, { className: isRecording ? "danger" : "quiet", ariaDisabled: String(isHeld()) });
  assign(discard, { textContent: phase === "failed" ? "Discard" : "Cancel", hidden: !phase });
  retry.hidden = phase !== "failed";
  byId("dictation-time").hidden = byId("dictation-level").hidden = !isRecording;
  ticker = isRecording ? (ticker ?? setInterval(drawMeter, METER_MILLISECONDS)) : clearInterval(ticker);
  if (isRecording) drawMeter();
  if (hasEnded && hadFocus) returnToMessage();
}

// The second click of a double click would end the recording as it begins.
opener.onclick = showingProblems(({ detail: clicks }) => clicks < 2 && !isHeld() && !finishRecording() && startDictation());
retry.onclick = transcribe;
discard.onclick = discardDictation;
onChange(draw);
