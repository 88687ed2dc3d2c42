/** The turns of the branch that is shown. It follows a reply's end unless the reader has scrolled away. */

import { current } from "./current.js";
import { arrange, byId } from "./dom.js";
import { onChange } from "./store.js";
import { TurnView } from "./turn.js";

const NEAR_END_PIXELS = 40;
const [scroller, list] = ["messages", "turns"].map(byId);
let views = new Map();
let drawnId;
let frame;
let mustScroll = false;

export function scrollToEnd() {
  mustScroll = true;
  drawSoon();
}

function draw() {
  frame = undefined;
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PIXELS;
  const { shown, branches } = current;
  const focused = list.contains(document.activeElement) ? document.activeElement : undefined;
  const place = [...list.children].findIndex((node) => node.contains(focused ?? null));
  if (drawnId !== current.id) views.clear();
  views = new Map(shown.map(({ id }) => [id, views.get(id) ?? new TurnView(current)]));
  byId("welcome").hidden = shown.length > 0;
  arrange(list, [...views.values()].map((view) => view.node));
  for (const turn of shown) views.get(turn.id).draw(turn, branches.get(turn.parent));
  // Another version has taken the place of the turn that had the focus.
  if (focused && !focused.isConnected) [...views.values()][place]?.focusLike(focused);
  if (isAtEnd || mustScroll || drawnId !== current.id) scroller.scrollTop = scroller.scrollHeight;
  [drawnId, mustScroll] = [current.id, false];
}

function drawSoon() {
  frame ??= requestAnimationFrame(draw);
}

onChange(() => (drawnId === current.id ? drawSoon() : draw()));
