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

function stopOneThing() {
  if (!finishRecording() && !stopReading()) stopReply(current);
}

const SHORTCUTS = { "shift+escape": goToMessage, "control+shift+o": newChat, "control+k": goToSearch };

addEventListener("keydown", (event) => {
  if (event.defaultPrevented || event.isComposing || event.altKey || document.querySelector("dialog[open]")) return;
  const held = [(event.ctrlKey || event.metaKey) && "control", event.shiftKey && "shift"];
  const keys = [...held, event.key?.toLowerCase()].filter(Boolean).join("+");
  // The browser's own use of Escape, such as clearing the search, goes on.
  if (keys === "escape") stopOneThing();
  if (!SHORTCUTS[keys]) return;
  event.preventDefault();
  SHORTCUTS[keys]();
});
