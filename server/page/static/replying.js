/** Asks for a reply, and writes it into its conversation as it streams in. */

import { call, events } from "./api.js";
import { isImage } from "./files.js";
import { refreshLimit } from "./limits.js";
import { refusalInWords } from "./losses.js";
import { chosenModel, isBlind, loadModel } from "./models.js";
import { rechecked } from "./problems.js";
import { PromptProgress } from "./prompt-progress.js";
import { requestHead, requestOf } from "./request.js";
import { checkRoom, filesToOmit } from "./room.js";
import { noteEnd, noteStart, runningReplyId } from "./running.js";
import { checkSettings } from "./settings.js";

const IGNORED = "x-tokenmill-ignored-fields";
const SAVE_MILLISECONDS = 1000;
/** Drawing every token would take cores from the model, which is likely on this machine. */
const DRAW_MILLISECONDS = 60;

/**
 * Adds a question after the turn `parent`, and answers it. If it throws, it has added nothing.
 * `question` gives its `{ text, files, parent }` as they are now, so that a refusal can end once they are mended.
 */
export function ask(conversation, question) {
  const asking = prepare(conversation, question);
  const { text, files, parent } = question();
  const before = conversation.turn(parent);
  // A tab that this one does not hear may still be writing that reply. The model is given it as it stands now.
  const cut = before && !before.ending ? { parentLength: before.text.length } : {};
  stream(conversation, { ...asking, parent: conversation.add({ role: "user", text, files, parent, ...cut }).id });
}

export function regenerate(conversation, reply) {
  const asking = prepare(conversation, () => conversation.turn(reply.parent));
  const isWorthKeeping = reply.text || reply.thoughts || !reply.ending || conversation.branches.has(reply.id);
  stream(conversation, { ...asking, parent: reply.parent, ...(isWorthKeeping ? {} : { id: reply.id }) });
}

/** Throws if no question with these files could be asked now, in whatever format. */
export function checkReady(conversation, files) {
  const model = chosenModel();
  if (runningReplyId(conversation)) throw new Error("A reply is still being written. Wait for it, or stop it.");
  if (!model) throw new Error("There is no model to ask. The line beside the picker says why.");
  const hasImages = files.some((id) => isImage(conversation.file(id)));
  if (hasImages && isBlind(model)) throw new Error(`${model} cannot see images. Pick a model that can, or remove them.`);
  checkSettings();
}

function prepare(conversation, question) {
  const { settings, request } = rechecked(() => {
    const turn = { role: "user", text: "", files: [], ...question() };
    checkReady(conversation, turn.files);
    const settings = { ...conversation.settings, model: chosenModel() };
    const request = requestHead(settings);
    checkRoom(request, conversation, [...conversation.pathTo(turn.parent), turn]);
    return { settings, request };
  });
  conversation.pin(settings);
  return { role: "assistant", model: settings.model, format: settings.format, request };
}

async function stream(conversation, parts) {
  let reply = conversation.add({ ...parts, thoughts: "" });
  const signal = noteStart(conversation, reply.id);
  const saveSoFar = () => conversation.saveTurn(reply);
  const reading = new PromptProgress();
  const drawSoFar = () => {
    const progress = reply.text || reply.thoughts ? undefined : reading.now;
    if (JSON.stringify(progress) !== JSON.stringify(reply.progress)) reply = { ...reply, progress };
    if (conversation.turn(reply.id) !== reply) conversation.holdTurn(reply);
  };
  const timers = [setInterval(saveSoFar, SAVE_MILLISECONDS), setInterval(drawSoFar, DRAW_MILLISECONDS)];
  const askedAt = performance.now();
  const elapsed = () => Math.round(performance.now() - askedAt);
  const [tokens, figures, decoder] = [[], {}, new TextDecoder("utf-8", { ignoreBOM: true })];
  let outcome = { ending: "stop" };
  // A browser breaks the connection of a page that is being left, which is no fault of the server's.
  let isLeaving = false;
  const listening = new AbortController();
  addEventListener("beforeunload", () => (isLeaving = true), { signal: listening.signal });
  addEventListener("pagehide", saveSoFar, { signal: listening.signal });
  const noteHeader = (name, value) => name === IGNORED && value && (figures.ignored = value);
  let body;
  loadModel(reply.model);
  try {
    reply = await fitted(conversation, reply);
    body = requestOf(conversation, reply);
    const response = await call("v1/chat/completions", { body, signal });
    noteHeader(IGNORED, response.headers.get(IGNORED));
    for await (const { choices: [choice], usage, dropped_messages: dropped, prompt_progress: progress } of events(response, noteHeader)) {
      const { content, reasoning_content: thought } = choice?.delta ?? {};
      if (content || thought) figures.firstTokenMs ??= elapsed();
      if (progress) reading.note(progress);
      if (dropped) figures.droppedMessages = dropped;
      if (usage) Object.assign(figures, { promptTokens: usage.prompt_tokens, replyTokens: usage.completion_tokens, totalMs: elapsed() });
      if (choice?.finish_reason) outcome = { ending: choice.finish_reason };
      for (const entry of choice?.logprobs?.content ?? []) tokens.push(keptToken(entry, decoder));
      reply = { ...reply, text: reply.text + (content ?? ""), thoughts: reply.thoughts + (thought ?? ""), figures };
    }
  } catch (error) {
    if (signal.aborted) outcome = { ending: "stopped" };
    else outcome = isLeaving ? {} : { ending: "failed", error: refusalInWords(error, body) };
  }
  timers.forEach(clearInterval);
  listening.abort();
  const { progress, ...written } = reply;
  conversation.saveTurn({ ...written, ...outcome, tokens });
  noteEnd(conversation);
}

/** With the earlier files for which its request has no room. */
async function fitted(conversation, reply) {
  const turns = conversation.pathTo(reply.parent);
  if (!turns.some(({ files }) => files.length)) return reply;
  await refreshLimit(reply.model);
  const omitted = filesToOmit(reply.request, conversation, turns);
  return omitted.length ? { ...reply, omitted } : reply;
}

/** `text` has the characters that end in this token, which may be none. */
function keptToken({ token, logprob, bytes, top_logprobs: likeliest }, decoder) {
  const text = decoder.decode(Uint8Array.from(bytes), { stream: true });
  return { token, text, logprob, likeliest: likeliest.map((other) => [other.token, other.logprob]) };
}
