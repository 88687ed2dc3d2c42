/** The header: the model picker, and what the server says of that model. */

import { call, events } from "./api.js";
import { current } from "./current.js";
import { assign, byId, element, patch, showProblem } from "./dom.js";
import { askForKey } from "./key.js";
import { announce, onChange } from "./store.js";

const POLL_MILLISECONDS = 2000;
const [picker, progress] = ["model", "progress"].map(byId);
/** For each load that is being followed, its latest event. */
const loads = new Map();
let rows = [];
let trouble = "connecting…";
let needsKey = false;
let mayLoad = true;
let refreshes = 0;
let timer;

const rowOf = (name) => rows.find((row) => row.id === name);
const writers = () => rows.filter((row) => !row.alias_of && (row.task ?? "generation") === "generation");

/** The conversation's own, even if the server no longer has it: no other answers in its place. */
export function chosenModel() {
  const { model } = current.settings;
  if (model && (current.get("model") || rowOf(model) || !rows.length)) return model;
  return (writers().find((row) => row.state !== "unloaded") ?? writers()[0])?.id ?? "";
}

/** Not while the server has yet to look at the model. */
export const isBlind = (name) => rowOf(name)?.vision === false;

export async function refreshModels({ quiet = true } = {}) {
  clearTimeout(timer);
  const turn = ++refreshes;
  const answer = await call("v1/models", { quiet }).then((response) => response.json()).catch((error) => ({ error }));
  if (turn !== refreshes) return;
  needsKey = answer.error?.status === 401;
  if (answer.error) trouble = needsKey ? "needs a key" : answer.error.status ? answer.error.message : "the server does not answer";
  else [rows, trouble] = [answer.data, ""];
  if (!trouble && rowOf(chosenModel())?.state === "loading") loadModel(chosenModel());
  if (!needsKey && !document.hidden) timer = setTimeout(refreshModels, POLL_MILLISECONDS);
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
    else onFailure?.(error.message);
  }
  await refreshModels();
  loads.delete(model);
  announce();
}

const size = (bytes) => (bytes < 1e9 ? `${Math.ceil(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(1)} GB`);

/** Only downloads and conversions are counted as they go. The other stages get no percentage. */
function describeLoad({ stage, percent, total }) {
  if (stage === "loading") return { words: `loading ${size(total)} into memory…` };
  if (!stage || percent === 100) return { words: "preparing…" };
  return { words: `${stage}: ${percent}% of ${size(total)}`, percent };
}

function describe(model) {
  const row = rowOf(model);
  if (trouble) return { words: trouble, state: "trouble" };
  if (loads.has(model)) return { ...describeLoad(loads.get(model)), state: "loading" };
  if (!row) return { words: model ? "not on this server" : "no model here writes text", state: "trouble" };
  const ready = `ready: ${row.engine}, ${row.dtype}${row.vision ? ", sees images" : ""}`;
  return { words: { loaded: ready, loading: "loading…", unloaded: "not loaded" }[row.state], state: row.state };
}

/** Without its owner or folder, unless another would then read the same. On a phone, only the start shows. */
function shortened(name, names) {
  const last = (whole) => whole.split(/[/\\]/).findLast(Boolean);
  return [...names].some((other) => other !== name && last(other) === last(name)) ? name : last(name);
}

onChange(() => {
  const model = chosenModel();
  const names = new Set([...writers().map((row) => row.id), model].filter(Boolean));
  patch(picker, [...names].map((name) => element("option", { value: name }, [shortened(name, names)])));
  assign(picker, { value: model, title: model });
  const { words, state, percent } = describe(model);
  assign(byId("model-state"), { textContent: words, className: state });
  progress.hidden = state !== "loading";
  if (percent === undefined) progress.removeAttribute("value");
  else progress.value = percent;
});

picker.onchange = () => {
  showProblem();
  current.choose("model", picker.value);
  loadModel(picker.value, showProblem);
};
byId("show-key").onclick = askForKey;
// After the dialog's own handler has taken the key, which may be one that can load.
byId("key-dialog").addEventListener("close", ({ target }) => target.returnValue && setTimeout(() => {
  mayLoad = true;
  refreshModels({ quiet: false });
}));
document.addEventListener("visibilitychange", () => document.hidden || needsKey || refreshModels());
