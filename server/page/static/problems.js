/** The banner that says what went wrong. It goes when its cause does, if the page can tell. */

import { assign, byId } from "./dom.js";
import { onChange } from "./store.js";

/** An error. Its `now`, if it has one, gives the words that are true now, or nothing once the cause has gone. */
let shown;

export const wordsFor = (error) => (error?.now ? error.now() : error?.message);

function draw() {
  const words = wordsFor(shown);
  if (!words) shown = undefined;
  assign(byId("problem-words"), { textContent: words || "" });
  byId("problem").hidden = !words;
}

export function showProblem(error) {
  shown = error;
  draw();
}

/** An error that is shown only while `isTrue` says so. */
export const lasting = (message, isTrue) => Object.assign(new Error(message), { now: () => isTrue() && message });

/** What `check` throws, in words. */
export function faultOf(check) {
  try {
    check();
    return "";
  } catch (error) {
    return error.message;
  }
}

/** Runs a check that changes nothing. What it throws is shown for as long as it would throw. */
export function rechecked(check) {
  try {
    return check();
  } catch (error) {
    throw Object.assign(error, { now: () => faultOf(check) });
  }
}

/** For an event's handler: what it throws is shown. */
export const showingProblems = (action) => async (...given) => {
  showProblem();
  try {
    await action(...given);
  } catch (error) {
    showProblem(error);
  }
};

byId("dismiss-problem").onclick = () => showProblem();
onChange(draw);
