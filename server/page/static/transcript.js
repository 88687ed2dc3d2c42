/** The turns of the branch that is shown. It follows a reply's end unless the reader has scrolled away. */

import { current } from "./current.js";
import { arrange, byId } from "./dom.js";
import { onChange } from "./store.js";
import { TurnView } from "./turn.js";

const NEAR_END_PIXELS = 40;
const ROUNDING_PIXELS = 2;
const [scroller, list] = ["messages", "turns"].map(byId);
let views = new Map();
let drawnId;
let frame;
let drawnAt = { top: 0, height: 0 };
let mustScroll = false;
let isPressing = false;
let match;

export function scrollToEnd() {
  mustScroll = true;
  drawSoon();
}

/** Marks what a search found in a turn, and scrolls to it. */
export function markMatch(found) {
  match = found && { ...found, isNew: true };
  drawSoon();
}

function drawMatch() {
  const view = views.get(match?.turnId);
  const ranges = view?.rangesOf(match.pattern, match.isNew) ?? [];
  CSS.highlights?.set("match", new Highlight(...ranges));
  if (!view || !match.isNew) return;
  match.isNew = false;
  const [place, shown] = [ranges[0] ?? view.node, scroller].map((each) => each.getBoundingClientRect());
  scroller.scrollTop += place.top - shown.top - shown.height / 3;
}

/** Coming near the end is enough, but so is the least step away. A message box that grows is no such step. */
function isAtEnd() {
  const { scrollHeight, scrollTop, clientHeight } = scroller;
  const left = scrollHeight - scrollTop - Math.max(clientHeight, drawnAt.height);
  return left < (scrollTop > drawnAt.top ? NEAR_END_PIXELS : ROUNDING_PIXELS);
}

function draw() {
  frame = undefined;
  if (isPressing && drawnId === current.id) return;
  const follows = isAtEnd();
  const { shown, branches } = current;
  const focused = list.contains(document.activeElement) ? document.activeElement : undefined;
  const place = [...list.children].findIndex((node) => node.contains(focused ?? null));
  if (drawnId !== current.id) views.clear();
  views = new Map(shown.map(({ id }) => [id, views.get(id) ?? new TurnView(current)]));
  byId("welcome").hidden = shown.length > 0;
  arrange(list, [...views.values()].map((view) => view.node));
  for (const turn of shown) views.get(turn.id).draw(turn, branches.get(turn.parent), turn === shown.at(-1));
  // Another version has taken the place of the turn that had the focus.
  if (focused && !list.contains(document.activeElement)) [...views.values()][place]?.focusLike(focused);
  if (follows || mustScroll || drawnId !== current.id) scroller.scrollTop = scroller.scrollHeight;
  drawMatch();
  [drawnId, mustScroll] = [current.id, false];
  drawnAt = { top: scroller.scrollTop, height: scroller.clientHeight };
}

function drawSoon() {
  frame ??= requestAnimationFrame(draw);
}

// A growing reply would move a button or a link from under the pointer before it is let go.
list.addEventListener("pointerdown", ({ target, button }) => (isPressing = !button && Boolean(target.closest("button, a, summary"))));
for (const ending of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
  addEventListener(ending, () => {
    if (isPressing) drawSoon();
    isPressing = false;
  });
}

onChange(() => (drawnId === current.id ? drawSoon() : draw()));
