/** Which parts of the page are shown. On a narrow screen a panel takes the conversation's place. */

import { defaults } from "./conversation.js";
import { byId } from "./dom.js";
import { announce } from "./store.js";

const PANELS = ["chats", "settings"];
const narrow = matchMedia("(max-width: 56rem)");

function reveal(name, isShown) {
  byId(name).hidden = !isShown;
  byId(`show-${name}`).ariaExpanded = String(isShown);
}

export function showPanel(name, isShown) {
  if (narrow.matches) uncover();
  else defaults.set(`shows-${name}`, isShown);
  reveal(name, isShown);
  announce();
}

function uncover() {
  if (narrow.matches) for (const name of PANELS) reveal(name, false);
}

export function showView(view) {
  uncover();
  byId("chat-view").hidden = view !== "chat";
  byId("tokens-view").hidden = view !== "tokens";
  byId("show-tokens").ariaPressed = String(view === "tokens");
  announce();
}

export function layOutPanels() {
  for (const name of PANELS) reveal(name, !narrow.matches && (defaults.get(`shows-${name}`) ?? true));
}

for (const name of PANELS) byId(`show-${name}`).onclick = () => showPanel(name, byId(name).hidden);
byId("show-tokens").onclick = () => showView(byId("tokens-view").hidden ? "tokens" : "chat");
narrow.onchange = layOutPanels;
