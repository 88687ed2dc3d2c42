/** The settings panel, and the sign beside the message that a format is on. */

import { FORMATS } from "./conversation.js";
import { current } from "./current.js";
import { assign, byId } from "./dom.js";
import { showPanel } from "./panels.js";
import { onChange } from "./store.js";

const form = byId("options");
const controls = [...form.querySelectorAll("[name]")];

export function checkSettings() {
  const wrong = controls.find((control) => !control.validity.valid);
  if (wrong) throw new Error(`${wrong.labels[0].textContent.trim()}: ${wrong.validationMessage}`);
}

/** A schema or regex of the user's own is set aside, and a button brings it back. */
export function useExampleFormat({ format, constraint }) {
  const own = current.settings[format];
  if (own.trim() && own !== constraint) current.set("setAside", { format, constraint: own });
  current.pin({ format, [format]: constraint });
}

form.oninput = ({ target }) => current.choose(target.name, target.value);
form.onsubmit = (event) => event.preventDefault();
byId("restore-format").onclick = () => {
  const { format, constraint } = current.get("setAside");
  current.pin({ format, [format]: constraint });
  current.set("setAside", undefined);
  form.elements[format].focus();
};
byId("show-format").onclick = () => {
  showPanel("settings", true);
  form.elements[current.settings.format].focus();
};
byId("end-format").onclick = () => {
  current.choose("format", "");
  byId("question").focus();
};

onChange(() => {
  const { settings } = current;
  for (const control of controls) assign(control, { value: settings[control.name] });
  for (const format of Object.keys(FORMATS)) form.elements[format].parentNode.hidden = settings.format !== format;
  const setAside = current.get("setAside");
  assign(byId("restore-format"), { hidden: !setAside, textContent: `Bring back my ${setAside?.format}` });
  byId("format-sign").hidden = !settings.format;
  assign(byId("show-format"), { textContent: `Format: ${FORMATS[settings.format]}` });
});
