/** What the server says of its models, kept up to date. */

import { call, events } from "./api.js";
import { current } from "./current.js";
import { byId } from "./dom.js";
import { askForKey, currentKey } from "./key.js";
import { refreshLimit } from "./limits.js";
import { lasting, rechecked } from "./problems.js";
import { announce, onChange } from "./store.js";

const POLL_MILLISECONDS = 2000;
/** The server logs each refusal. */
const LOCKED_POLL_MILLISECONDS = 10_000;
const PATIENCE_MILLISECONDS = 10_000;
/** The server gives up on a plan after a few seconds, which a busy one may need. */
const PLANNING_ATTEMPTS = 3;
const NOT_SERVED = {
  transcription: "No model here transcribes speech. On the server, run: tokenmill pull openai/whisper-small",
  speech: "No voice is served here. On the server, run: tokenmill pull rhasspy/piper-voices",
};
/** By model, how often its plan has been asked for. */
const attempts = new Map();
/** For each load that is being followed, its latest event. */
const loads = new Map();
let rows = [];
let trouble = "connecting…";
let mayLoad = true;
let refreshes = 0;
let timer;

export const serverTrouble = () => trouble;
export const loadOf = (name) => loads.get(name);
export const rowOf = (name) => rows.find((row) => row.id === name);
const awaitsPlan = ({ id, task }) => !task && (attempts.get(id) ?? 0) < PLANNING_ATTEMPTS;

/** One that cannot be planned is among them, so that picking it shows why. One that may yet be is a last resort. */
export function writers() {
  const possible = rows.filter((row) => !row.alias_of && (row.task ?? "generation") === "generation");
  return possible.every(awaitsPlan) ? possible : possible.filter((row) => !awaitsPlan(row));
}

/** The one that answers a request that names none. */
export const firstFor = (task) => rows.find((row) => row.task === task)?.id;

/** Throws only if the list is sure. Otherwise the request itself finds out. */
export function checkServed(task) {
  rechecked(() => {
    if (!trouble && rows.every((row) => row.task && row.task !== task)) throw new Error(NOT_SERVED[task]);
  });
}

/** The error for the failure of a request that named no model. */
export const explained = (error, task) => (error.code === "wrong_kind_of_model" ? lasting(NOT_SERVED[task], () => !firstFor(task)) : error);

/** The conversation's own, even if the server no longer has it: no other answers in its place. */
export function chosenModel() {
  const { model } = current.settings;
  if (model && (current.get("model") || rowOf(model) || !rows.length)) return model;
  return (writers().find((row) => row.state !== "unloaded") ?? writers()[0])?.id ?? "";
}

/** Not while the server has yet to look at the model. */
export const isBlind = (name) => rowOf(name)?.vision === false;

/** A model has no task until it is planned, and a voice would pass for a chat model. Ollama's list plans them all. */
async function listModels(options) {
  const list = async () => (await call("v1/models", options)).json();
  const answer = await list();
  const unplanned = answer.data.filter(awaitsPlan);
  if (!unplanned.length) return answer;
  for (const { id } of unplanned) attempts.set(id, (attempts.get(id) ?? 0) + 1);
  return call("api/tags", options).then(list, () => answer);
}

export async function refreshModels({ asksForKey = false } = {}) {
  clearTimeout(timer);
  const turn = ++refreshes;
  const answer = await listModels({ quiet: true, signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) }).catch((error) => ({ error }));
  const needsKey = answer.error?.status === 401;
  if (needsKey && asksForKey && !currentKey()) askForKey();
  if (turn !== refreshes) return;
  if (answer.error) trouble = needsKey ? "needs a key" : answer.error.status ? answer.error.message : "the server does not answer";
  else {
    // It may have been restarted with other settings.
    const isBack = Boolean(trouble);
    [rows, trouble] = [answer.data, ""];
    mayLoad ||= isBack;
    if (isBack) refreshLimit(chosenModel()).then(announce);
  }
  if (!trouble && rowOf(chosenModel())?.state === "loading") loadModel(chosenModel());
  if (!document.hidden) timer = setTimeout(refreshModels, needsKey ? LOCKED_POLL_MILLISECONDS : POLL_MILLISECONDS);
  announce();
}

/** Starts a load, or follows the one under way. */
export async function loadModel(model, onFailure) {
  if (loads.has(model) || !mayLoad || rowOf(model)?.state === "loaded") return;
  loads.set(model, {});
  announce();
  try {
    for await (const event of events(await call("v1/models/load", { body: { model }, quiet: true }))) {
      if (event.stage) loads.set(model, event);
      announce();
    }
  } catch (error) {
    // Without the key for loading, a chat still loads the model. Only its stages are not shown.
    if (error.status === 403) mayLoad = false;
    else onFailure?.(error.now ? error : lasting(error.message, () => chosenModel() === model && rowOf(model)?.state === "unloaded"));
  }
  await refreshModels();
  loads.delete(model);
  announce();
}

// A draft keeps the model that it was written for, whatever is picked or loaded later.
onChange(() => !current.isBlank && !current.get("model") && rowOf(chosenModel())?.task && current.set("model", chosenModel()));
byId("show-key").onclick = askForKey;
// After the dialog's own handler has taken the key, which may be one that can load.
byId("key-dialog").addEventListener("close", ({ target }) => target.returnValue && setTimeout(() => {
  mayLoad = true;
  refreshModels({ asksForKey: true });
}));
document.addEventListener("visibilitychange", () => document.hidden || refreshModels());
