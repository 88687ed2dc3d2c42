/** Keys that work anywhere on the page but in a dialog. */

import { current } from "./current.js";
import { finishRecording } from "./dictation.js";
import { byId } from "./dom.js";
import { newChat } from "./list.js";
import { showPanel, showView } from "./panels.js";
import { stopReading } from "./reading.js";
import { stopReply } from "./running.js";

function goToMessage() {
  showView("chat");
  byId("question").focus();
}

function goToSearch() {
  showPanel("chats", true);
  byId("search").focus();
}

/** In a field of its own, such as the search or an edit, Escape is about that field. */
function stopOneThing({ target }) {
  if (target.matches?.("input, select, textarea:not(#question)")) return;
  if (!finishRecording() && !stopReading()) stopReply(current);
}

const SHORTCUTS = { "shift+escape": goToMessage, "control+shift+o": newChat, "control+k": goToSearch };

addEventListener("keydown", (event) => {
  if (event.defaultPrevented || event.isComposing || event.altKey || document.querySelector("dialog[open]")) return;
  const held = [(event.ctrlKey || event.metaKey) && "control", event.shiftKey && "shift"];
  const keys = [...held, event.key?.toLowerCase()].filter(Boolean).join("+");
  if (keys === "escape") stopOneThing(event);
  if (!SHORTCUTS[keys]) return;
  event.preventDefault();
  SHORTCUTS[keys]();
});
