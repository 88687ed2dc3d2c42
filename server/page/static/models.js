/** The model picker, and the progress of a load. */

import { call, events } from "./api.js";
import { byId, element, showProblem } from "./dom.js";

const [picker, state, progress] = ["model", "model-state", "progress"].map(byId);
let following;

export async function listModels() {
  const { data } = await (await call("v1/models")).json();
  const models = data.filter((model) => !model.alias_of && (model.task ?? "generation") === "generation");
  picker.replaceChildren(...models.map(({ id }) => element("option", { value: id }, [id])));
  if (!models.length) throw new Error("This server has no model that writes text.");
  const first = models.find((model) => model.state !== "unloaded") ?? models[0];
  picker.value = first.id;
  show(first);
  if (first.state === "loading") loadModel();
}

export async function loadModel() {
  following?.abort();
  const { signal } = (following = new AbortController());
  try {
    for await (const event of events(await call("v1/models/load", { model: picker.value }, signal))) show(event);
  } catch (error) {
    if (signal.aborted) return;
    show({});
    // Without the key for loading, a chat still loads the model. Only its progress is not shown.
    if (error.code !== "admin_key_required") showProblem(error.message);
  }
}

function show({ stage, percent, state: status, engine, dtype }) {
  progress.hidden = !stage;
  progress.value = percent ?? 0;
  const settled = status === "loaded" ? `ready: ${engine}, ${dtype}` : (status ?? "");
  state.textContent = stage ? `${stage}: ${percent}%` : settled;
}

picker.addEventListener("change", () => {
  showProblem();
  loadModel();
});
