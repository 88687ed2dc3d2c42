/** The list of conversations, with what the search found in them. */

import { Conversation } from "./conversation.js";
import { current, openConversation } from "./current.js";
import { arrange, assign, button, byId, element, patch, returnToMessage } from "./dom.js";
import { manage } from "./managing.js";
import { showView } from "./panels.js";
import { runningReplyId } from "./running.js";
import { excerpt, matchesIn, patternFor } from "./search.js";
import { announce, onChange } from "./store.js";
import { markMatch, scrollToEnd } from "./transcript.js";

const FIRST_MATCHES = 3;
const search = byId("search");
let rows = new Map();

export async function switchTo(conversation) {
  await openConversation(conversation);
  showView("chat");
  scrollToEnd();
  returnToMessage();
}

export const newChat = () => switchTo(new Conversation());

export function clearSearch() {
  search.value = "";
  search.oninput();
}

async function openMatch(conversation, { turn, slot }, pattern) {
  await switchTo(conversation);
  if (current !== conversation) return;
  announce();
  if (!turn) return conversation.unsent.take(slot);
  if (!conversation.shown.some(({ id }) => id === turn.id)) conversation.show(turn);
  markMatch({ turnId: turn.id, pattern });
}

function rowFor(conversation) {
  const [title, note] = [element("span", { dir: "auto" }), element("small", { className: "note" })];
  let [matches, pattern, showsAll] = [[], undefined, false];
  const open = (index = 0) => (matches[index] ? openMatch(conversation, matches[index], pattern) : switchTo(conversation));
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // The browser opens another tab.
    event.preventDefault();
    open();
  };
  const showAll = () => {
    showsAll = true;
    announce();
  };
  const link = element("a", { href: `#${conversation.id}`, onclick }, [title, note]);
  const more = button("⋯", () => manage(conversation), { className: "quiet" });
  const excerpts = element("div", { className: "matches" });
  const draw = (found, sought) => {
    [matches, pattern] = [found, sought];
    showsAll &&= Boolean(pattern);
    const { unsent } = conversation;
    const hasDraft = unsent.slots.some((slot) => unsent.get("draft", slot) || unsent.get("attached", slot)?.length);
    const listed = matches.slice(0, showsAll ? undefined : FIRST_MATCHES).map(({ text }, index) => (
      button(element("span", { dir: "auto" }, excerpt(text, pattern)), () => open(index), { className: "match" })
    ));
    const rest = matches.length - listed.length;
    patch(excerpts, rest ? [...listed, button(`${rest} more`, showAll)] : listed);
    patch(title, pattern && conversation.title.search(pattern) >= 0 ? [element("bdi", {}, excerpt(conversation.title, pattern))] : [new Text(conversation.title)]);
    assign(note, { textContent: runningReplyId(conversation) ? "writing…" : hasDraft ? "draft" : "" });
    assign(link, { ariaCurrent: conversation.id === current.id ? "page" : null });
    assign(more, { ariaLabel: `Rename, export or delete ${conversation.title}` });
  };
  return { draw, open, node: element("li", {}, [link, more, excerpts]) };
}

byId("new-chat").onclick = newChat;
search.oninput = () => {
  markMatch(undefined);
  announce();
};
search.onkeydown = (event) => {
  if (event.isComposing || event.shiftKey || !["Enter", "Escape"].includes(event.key)) return;
  event.preventDefault();
  if (event.key === "Enter") [...rows.values()][0]?.open();
  else if (search.value) clearSearch();
  else returnToMessage();
};

onChange(() => {
  const pattern = search.value.trim() && patternFor(search.value.trim());
  const listed = Conversation.listed()
    .map((each) => [each, pattern ? matchesIn(each, pattern) : []])
    .filter(([each, matches]) => !pattern || matches.length || each.title.search(pattern) >= 0);
  rows = new Map(listed.map(([each]) => [each.id, rows.get(each.id) ?? rowFor(each)]));
  for (const [each, matches] of listed) rows.get(each.id).draw(matches, pattern);
  arrange(byId("chat-list"), [...rows.values()].map((row) => row.node));
  assign(byId("no-chats"), { hidden: rows.size > 0, textContent: pattern ? "No conversation has that." : "Conversations stay in this browser." });
  assign(document, { title: current.isBlank ? "Tokenmill" : `${current.title} · Tokenmill` });
});
