/** The model picker, and the words and bar beside it. */

import { current } from "./current.js";
import { assign, byId, element, patch } from "./dom.js";
import { chosenModel, loadModel, loadOf, rowOf, serverTrouble, writers } from "./models.js";
import { showProblem } from "./problems.js";
import { onChange } from "./store.js";

/** Arrow keys pick each model that they pass, and a load can be a download of gigabytes. */
const SETTLE_MILLISECONDS = 1000;
const [picker, progress] = ["model", "progress"].map(byId);
let settling;

const size = (bytes) => (bytes < 1e9 ? `${Math.ceil(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(1)} GB`);

/** An engine that does not count its weights as it reads them reports only 0 and then 100. */
function describeLoad({ stage, percent, total }) {
  if (stage === "loading" && !percent) return { words: `loading ${size(total)} into memory…` };
  if (!stage || (percent === 100 && stage !== "loading")) return { words: "preparing…" };
  return { words: `${stage}: ${percent}% of ${size(total)}`, percent };
}

function describe(model) {
  const row = rowOf(model);
  if (serverTrouble()) return { words: serverTrouble(), state: "trouble" };
  if (loadOf(model)) return { ...describeLoad(loadOf(model)), state: "loading" };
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
  clearTimeout(settling);
  settling = setTimeout(loadModel, SETTLE_MILLISECONDS, picker.value, showProblem);
};
