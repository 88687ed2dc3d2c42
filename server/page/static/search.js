/** Finds a text in a conversation, and shows where it is. */

import { element } from "./dom.js";
import { load } from "./store.js";

const [BEFORE, AFTER] = [24, 80];

/** Whatever its case, and however its words are spaced. */
export const patternFor = (sought) => new RegExp(sought.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "\\s+"), "giu");

/**
 * One for each text that has it, as `{ text }` with its `turn` or its draft's `slot`. The turns that are shown
 * come first. Turns that are not in memory are read, and announced as a change.
 */
export function matchesIn(conversation, pattern) {
  load(conversation.id, "turns");
  const { unsent, shown, turns } = conversation;
  const has = (text) => Boolean(text) && text.search(pattern) >= 0;
  return [
    ...[...new Set([...shown, ...turns])].map((turn) => ({ turn, text: [turn.text, turn.thoughts].find(has) })),
    ...unsent.slots.map((slot) => ({ slot, text: unsent.get("draft", slot) })),
  ].filter(({ text }) => has(text));
}

/** The first match, marked, with a few words around it. */
export function excerpt(text, pattern) {
  const { 0: found, index } = text.matchAll(pattern).next().value;
  const before = text.slice(Math.max(0, index - BEFORE), index);
  const after = text.slice(index + found.length, index + found.length + AFTER);
  return [index > BEFORE ? `…${before.replace(/^\S*\s/, "")}` : before, element("mark", {}, [found]), after].map((part) => part.toWellFormed?.() ?? part);
}

/** A match may run through several elements, such as the colours of code. */
export function rangesIn(root, pattern) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const starts = [];
  let text = "";
  while (walker.nextNode()) {
    if (walker.currentNode.parentElement.closest(".code-head")) continue;
    starts.push({ node: walker.currentNode, start: text.length });
    text += walker.currentNode.data;
  }
  return [...text.matchAll(pattern)].map(({ 0: found, index }) => {
    const [first, last] = [index, index + found.length - 1].map((offset) => starts.findLast(({ start }) => start <= offset));
    const range = new Range();
    range.setStart(first.node, index - first.start);
    range.setEnd(last.node, index + found.length - last.start);
    return range;
  });
}
