/** Starts the page. Each part draws itself whenever the store announces a change. */

import "./composer.js";
import { current, openAddressed } from "./current.js";
import { assign, byId, isTouchScreen } from "./dom.js";
import "./list.js";
import { refreshModels } from "./models.js";
import { layOutPanels } from "./panels.js";
import { onChange, openStore, save, storageFailure } from "./store.js";
import "./tokens.js";
import { scrollToEnd } from "./transcript.js";
import { exportJson } from "./transfer.js";

onChange(() => {
  byId("storage-problem").hidden = !storageFailure();
  assign(byId("storage-reason"), { textContent: `${storageFailure().replace(/\.$/, "")}. What you write now is not being saved.` });
});
byId("save-again").onclick = save;
byId("rescue").onclick = () => exportJson([current], current.title);
for (const closer of document.querySelectorAll("dialog .close")) closer.onclick = () => closer.closest("dialog").close("");

await openStore();
await openAddressed();
layOutPanels();
// Not before: what was typed meanwhile would give way to the stored draft.
document.body.hidden = false;
scrollToEnd();
// On a touch screen the keyboard would cover the conversation.
if (!isTouchScreen()) byId("question").focus();
refreshModels({ quiet: false });
