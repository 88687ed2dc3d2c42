/** The list of conversations, and the dialog that renames, exports or deletes one. */

import { Conversation } from "./conversation.js";
import { current, openConversation } from "./current.js";
import { arrange, assign, button, byId, element, returnToMessage, showingProblems } from "./dom.js";
import { exportJson, exportMarkdown } from "./exporting.js";
import { importJson } from "./importing.js";
import { showView } from "./panels.js";
import { runningReplyId } from "./running.js";
import { announce, onChange } from "./store.js";
import { scrollToEnd } from "./transcript.js";

let rows = new Map();

async function switchTo(conversation) {
  await openConversation(conversation);
  showView("chat");
  scrollToEnd();
  returnToMessage();
}

export const newChat = () => switchTo(new Conversation());

function rowFor(conversation) {
  const [title, note] = [element("span", { dir: "auto" }), element("small", { className: "note" })];
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // The browser opens another tab.
    event.preventDefault();
    switchTo(conversation);
  };
  const link = element("a", { href: `#${conversation.id}`, onclick }, [title, note]);
  const more = button("⋯", () => manage(conversation), { className: "quiet" });
  const draw = () => {
    const { text, files } = conversation.draft;
    assign(title, { textContent: conversation.title });
    assign(note, { textContent: runningReplyId(conversation) ? "writing…" : text || files.length ? "draft" : "" });
    assign(link, { ariaCurrent: conversation.id === current.id ? "page" : null });
    assign(more, { ariaLabel: `Rename, export or delete ${conversation.title}` });
  };
  return { draw, node: element("li", {}, [link, more]) };
}

function manage(conversation) {
  const [dialog, title, remover] = ["chat-dialog", "title", "delete"].map(byId);
  title.value = conversation.title;
  title.oninput = () => title.value.trim() && conversation.set("title", title.value);
  byId("export-json").onclick = () => exportJson([conversation], conversation.title);
  byId("export-markdown").onclick = () => exportMarkdown(conversation);
  byId("deleting").hidden = true;
  remover.onclick = () => {
    byId("deleting").hidden = false;
    byId("confirm-delete").focus();
  };
  byId("confirm-delete").onclick = () => {
    conversation.delete();
    dialog.close();
    byId("new-chat").focus();
  };
  dialog.showModal();
  title.select();
}

byId("new-chat").onclick = newChat;
byId("search").oninput = announce;
byId("export-all").onclick = () => exportJson(Conversation.listed(), "tokenmill");
byId("import").onclick = () => byId("import-file").click();
byId("import-file").onchange = showingProblems(async ({ target }) => {
  const [file] = target.files;
  target.value = "";
  const [first] = await importJson(file);
  if (first) await switchTo(first);
});

onChange(() => {
  const sought = byId("search").value.trim();
  const listed = Conversation.listed().filter((each) => !sought || each.mentions(sought));
  rows = new Map(listed.map((each) => [each.id, rows.get(each.id) ?? rowFor(each)]));
  for (const row of rows.values()) row.draw();
  arrange(byId("chat-list"), [...rows.values()].map((row) => row.node));
  assign(byId("no-chats"), { hidden: rows.size > 0, textContent: sought ? "No conversation has that." : "Conversations stay in this browser." });
  assign(document, { title: current.isBlank ? "Tokenmill" : `${current.title} · Tokenmill` });
});
