/** The dialog that renames, exports or deletes a conversation. */

import { byId } from "./dom.js";
import { exportMarkdown } from "./exporting-markdown.js";
import { exportJson } from "./exporting.js";
import { showingProblems } from "./problems.js";

const [dialog, title] = ["chat-dialog", "title"].map(byId);

/** The dialog would cover the banner that says why it failed. */
const exporting = (action) => showingProblems(() => action().catch((error) => {
  dialog.close();
  throw error;
}));

export function manage(conversation) {
  const old = (title.value = conversation.title);
  title.form.onsubmit = () => {
    if (title.value.trim() && title.value !== old) conversation.set("title", title.value);
  };
  byId("export-json").onclick = exporting(() => exportJson([conversation], conversation.title));
  byId("export-markdown").onclick = exporting(() => exportMarkdown(conversation));
  byId("deleting").hidden = true;
  byId("delete").onclick = () => {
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
