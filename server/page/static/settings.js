/** The settings panel, and the sign beside the message that a format is on. */

import { FORMATS } from "./conversation.js";
import { current } from "./current.js";
import { assign, byId, returnToMessage } from "./dom.js";
import { showPanel } from "./panels.js";
import { readSchema } from "./request.js";
import { onChange } from "./store.js";

const form = byId("options");
const controls = [...form.querySelectorAll("[name]")];

export function checkSettings() {
  const wrong = controls.find((control) => !control.validity.valid);
  if (wrong) throw new Error(`${wrong.labels[0].textContent.trim()}: ${wrong.validationMessage}`);
}

/** The schema or regex that this replaces is set aside, and a button swaps the two. */
export function useFormat({ format, constraint }) {
  const replaced = current.settings[format];
  current.set("setAside", replaced.trim() && replaced !== constraint ? { format, constraint: replaced } : undefined);
  current.pin({ format, [format]: constraint });
}

/** Says what is wrong with the schema while it is typed. */
function drawSchemaNote({ format, schema }) {
  let note = { textContent: "", className: "note" };
  try {
    if (format === "schema" && schema.trim() && readSchema(schema).wasWrapped) note.textContent = "The schema inside this wrapper is used.";
  } catch (error) {
    note = { textContent: error.message, className: "note wrong" };
  }
  assign(byId("schema-note"), { ...note, hidden: !note.textContent });
}

form.oninput = ({ target }) => current.choose(target.name, target.value);
form.onsubmit = (event) => event.preventDefault();
byId("restore-format").onclick = () => {
  const setAside = current.get("setAside");
  useFormat(setAside);
  form.elements[setAside.format].focus();
};
byId("show-format").onclick = () => {
  showPanel("settings", true);
  form.elements[current.settings.format].focus();
};
byId("end-format").onclick = () => {
  current.choose("format", "");
  returnToMessage();
};

onChange(() => {
  const { settings } = current;
  for (const control of controls) assign(control, { value: settings[control.name] });
  for (const format of Object.keys(FORMATS)) form.elements[format].parentNode.hidden = settings.format !== format;
  drawSchemaNote(settings);
  const setAside = current.get("setAside");
  assign(byId("restore-format"), { hidden: !setAside, textContent: `Bring back the other ${setAside?.format}` });
  byId("format-sign").hidden = !settings.format;
  assign(byId("show-format"), { textContent: `Format: ${FORMATS[settings.format]}` });
});
