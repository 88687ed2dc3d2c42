/** Plays the server's `pcm` as it arrives. Unlike an audio element, this needs no wider content policy. */

import { brokenOff } from "./api.js";

const RATE = 24_000;
const LEAD_SAMPLES = RATE / 10;
const PATIENCE_MILLISECONDS = 10_000;

export class Player {
  #context = new AudioContext({ sampleRate: RATE });
  /** In whole samples, so that the parts join with no click. */
  #end = 0;
  #played;
  #isRunning;

  /** A browser lets it sound only if it is made in answer to a click or a key. */
  constructor() {
    // Without this, an iPhone's silent switch mutes it.
    if (navigator.audioSession) navigator.audioSession.type = "playback";
    // With no speakers, a browser leaves this unanswered.
    this.#isRunning = new Promise((resolve) => {
      this.#context.resume().then(() => resolve(true), () => resolve(false));
      setTimeout(resolve, PATIENCE_MILLISECONDS, false);
    });
  }

  /** Settles when all that has been queued so far has been heard. */
  get played() {
    return this.#played;
  }

  async queue(response, onSound) {
    if (!(await this.#isRunning) && this.#context.state !== "running") throw new Error("The browser cannot play sound. Are speakers connected?");
    const reader = response.body.getReader();
    let halfSample = [];
    for (;;) {
      const { value, done } = await reader.read().catch(() => Promise.reject(brokenOff()));
      if (done) return;
      const bytes = new Uint8Array(halfSample.length + value.length);
      bytes.set(halfSample);
      bytes.set(value, halfSample.length);
      const samples = new Int16Array(bytes.buffer, 0, bytes.length >> 1);
      halfSample = bytes.slice(samples.byteLength);
      if (!samples.length) continue;
      this.#schedule(samples);
      onSound();
    }
  }

  #schedule(samples) {
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: RATE });
    buffer.copyToChannel(Float32Array.from(samples, (sample) => sample / 2 ** 15), 0);
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    const start = Math.max(this.#end, Math.ceil(this.#context.currentTime * RATE) + LEAD_SAMPLES);
    source.connect(this.#context.destination);
    source.start(start / RATE);
    this.#end = start + samples.length;
    this.#played = new Promise((resolve) => (source.onended = resolve));
  }

  close() {
    this.#context.close();
    if (navigator.audioSession) navigator.audioSession.type = "auto";
  }
}
