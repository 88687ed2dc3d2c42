/** Starts the page. Each part draws itself whenever the store announces a change. */

import "./backups.js";
import "./composer.js";
import { Conversation } from "./conversation.js";
import { openAddressed } from "./current.js";
import "./dictation-bar.js";
import { returnToMessage } from "./dom.js";
import "./examples.js";
import "./header.js";
import "./list.js";
import { refreshModels } from "./models.js";
import "./other-drafts.js";
import { layOutPanels } from "./panels.js";
import "./shortcuts.js";
import "./storage-warning.js";
import { openStore } from "./store.js";
import "./tabs.js";
import "./tokens.js";
import { scrollToEnd } from "./transcript.js";

for (const closer of document.querySelectorAll("dialog .close")) closer.onclick = () => closer.closest("dialog").close("");

await openStore();
// Up to version 2, a conversation had no settings of its own until its first message was sent.
for (const each of Conversation.listed()) if (!each.get("leaf") && each.get("system") === undefined) each.pin(each.settings);
await openAddressed();
layOutPanels();
// Not before: what was typed meanwhile would give way to the stored draft.
document.body.hidden = false;
scrollToEnd();
returnToMessage();
refreshModels({ asksForKey: true });
