import assert from "node:assert/strict";
import { createReadStream } from "node:fs";
import test from "node:test";
import OpenAI, { toFile } from "openai";

const { BASE_URL, RECORDING, SPOKEN } = process.env;
const { audio } = new OpenAI({ baseURL: BASE_URL, apiKey: "none", maxRetries: 0 });
const input = "Good morning, and thank you for calling. Heavy rain is expected on Thursday.";
const speaking = { model: "tts-1", voice: "alloy", input };
const hearing = (options) => ({ model: "whisper-1", file: createReadStream(RECORDING), ...options });
const wordsOf = (text) => text.toLowerCase().match(/\w+/g) ?? [];

/** A voice never says a text the same way twice, and the smallest Whisper misses some words. */
function assertSays(heard, said = SPOKEN) {
  const found = wordsOf(said).filter((word) => wordsOf(heard).includes(word));
  assert.ok(found.length >= 0.6 * wordsOf(said).length, heard);
}

async function heardIn(parts) {
  return (await audio.transcriptions.create({ model: "ears", file: await toFile(Buffer.concat(parts), "sound"), language: "en" })).text;
}

async function collected(stream) {
  const parts = [];
  for await (const part of stream) parts.push(part);
  return parts;
}

for (const route of ["transcriptions", "translations"]) {
  test(`${route} come in each format`, async () => {
    const listen = (format) => audio[route].create(hearing({ response_format: format }));
    const { text } = await listen("json");
    assertSays(text);
    assert.equal((await listen("text")).trim(), text);
    assert.match(await listen("srt"), /^1\n00:00:\d\d,\d{3} --> .+\n\s*Good morning/);
    assert.match(await listen("vtt"), /^WEBVTT\n\n00:00:\d\d\.\d{3} --> .+\n\s*Good morning/);
    assertSays((await listen("verbose_json")).segments.map((segment) => segment.text).join(""));
  });
}

test("words have times in order", async () => {
  const asked = hearing({ response_format: "verbose_json", timestamp_granularities: ["word", "segment"] });
  const { words, text, duration } = await audio.transcriptions.create(asked);
  assert.deepEqual(wordsOf(words.map(({ word }) => word).join(" ")), wordsOf(text));
  const times = words.flatMap(({ start, end }) => [start, end]);
  assert.deepEqual(times, times.toSorted((a, b) => a - b));
  assert.ok(duration / 2 < times.at(-1) && times.at(-1) <= duration);
});

test("a transcript streams", async () => {
  const events = await collected(await audio.transcriptions.create(hearing({ stream: true })));
  const done = events.pop();
  assert.equal(done.type, "transcript.text.done");
  assert.equal(events.map(({ delta }) => delta).join(""), done.text);
  assertSays(done.text);
});

for (const format of ["mp3", "opus", "aac", "flac", "wav"]) {
  test(`speech streams as ${format}`, async () => {
    const response = await audio.speech.create({ ...speaking, response_format: format });
    assertSays(await heardIn(await collected(response.body)), input);
  });
}

test("pcm has a few seconds of whole samples", async () => {
  const { byteLength } = await (await audio.speech.create({ ...speaking, response_format: "pcm" })).arrayBuffer();
  const seconds = byteLength / 2 / 24_000;
  assert.ok(byteLength % 2 === 0 && seconds > 2 && seconds < 10, `${seconds} s`);
});

test("speech streams as events", async () => {
  const lines = (await (await audio.speech.create({ ...speaking, stream_format: "sse" })).text()).match(/(?<=^data: )\{.+/gm);
  const events = lines.map((line) => JSON.parse(line));
  assert.equal(events.pop().type, "speech.audio.done");
  assertSays(await heardIn(events.map((event) => Buffer.from(event.audio, "base64"))), input);
});

test("errors are typed", async () => {
  await assert.rejects(heardIn([Buffer.from("No sound.")]), { status: 400, param: "file" });
  await assert.rejects(audio.speech.create({ ...speaking, model: "absent" }), OpenAI.NotFoundError);
});
