/** How far the server has read a long prompt, and the time that is left. */

import { assign, element } from "./dom.js";

/** A short prompt is read before this, and a bar would only flash. */
const QUIET_MILLISECONDS = 1000;

export class PromptProgress {
  #latest;
  #firstAt;
  #latestAt;
  #isShown = false;

  /** Takes a chunk's `prompt_progress`. */
  note(progress) {
    [this.#latest, this.#latestAt] = [progress, performance.now()];
    this.#firstAt ??= this.#latestAt;
  }

  /** `{ processed, total, secondsLeft }`, if it is worth showing. The time runs down between reports. */
  get now() {
    if (!this.#latest) return undefined;
    const { total, processed } = this.#latest;
    const expected = this.#latest.time_left_ms ?? undefined;
    const left = expected - (performance.now() - this.#latestAt);
    this.#isShown ||= performance.now() - this.#firstAt > QUIET_MILLISECONDS && processed < total && !(expected < QUIET_MILLISECONDS);
    if (!this.#isShown) return undefined;
    return { processed, total, secondsLeft: expected ? Math.max(1, Math.ceil(left / 1000)) : undefined };
  }
}

const timeInWords = (seconds) => (seconds < 90 ? `${seconds} s` : `${Math.round(seconds / 60)} min`);

export function progressInWords({ processed, total, secondsLeft }) {
  const [done, all] = [processed, total].map((count) => Number(count).toLocaleString("en"));
  return `Reading the prompt: ${done} of ${all} tokens${secondsLeft ? `, about ${timeInWords(secondsLeft)} left` : ""}`;
}

export const progressBar = () => element("progress", { ariaLabel: "Reading the prompt", hidden: true });

export const drawProgress = (bar, progress) => assign(bar, progress ? { max: progress.total, value: progress.processed, hidden: false } : { hidden: true });
