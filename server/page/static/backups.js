/** Export all and Import, with the line that says how far they are and what they did. */

import { Conversation } from "./conversation.js";
import { assign, byId } from "./dom.js";
import { exportJson } from "./exporting.js";
import { importJson } from "./importing.js";
import { clearSearch, switchTo } from "./list.js";
import { showingProblems } from "./problems.js";
import { counted, sizeInWords } from "./words.js";

const MOST_TITLES = 3;
let isBusy = false;

function tell(words = "") {
  assign(byId("notice-words"), { textContent: words });
  byId("notice").hidden = !words;
}

/** One at a time. The action gives the words for what it did. */
const reporting = (action) => showingProblems(async (event) => {
  if (isBusy) return;
  let outcome;
  try {
    markBusy(true);
    outcome = await action(event);
  } finally {
    markBusy(false);
    tell(outcome);
  }
});

function markBusy(is) {
  isBusy = is;
  for (const id of ["export-all", "import"]) byId(id).ariaDisabled = String(is);
}

byId("export-all").onclick = reporting(async () => {
  const all = Conversation.listed();
  if (!all.length) return "There is no conversation to export.";
  const size = await exportJson(all, "tokenmill", (done) => tell(`Exporting ${done + 1} of ${all.length}…`));
  return `Exported ${counted(all.length, "conversation")}, ${sizeInWords(size)}.`;
});

byId("import").onclick = () => isBusy || byId("import-file").click();
byId("import-file").onchange = reporting(async ({ target }) => {
  const [file] = target.files;
  target.value = "";
  tell(`Importing ${file.name}…`);
  const added = await importJson(file);
  if (!added.length) return `${file.name} has no conversations. Nothing was added.`;
  clearSearch();
  await switchTo(added[0]);
  const titles = added.slice(0, MOST_TITLES).map(({ title }) => `“${title}”`).join(", ");
  const rest = added.length > MOST_TITLES ? ` and ${added.length - MOST_TITLES} more` : "";
  return `Added ${counted(added.length, "conversation")} from ${file.name}: ${titles}${rest}.`;
});

byId("dismiss-notice").onclick = () => tell();
// Once the user has gone on to write, it is old news.
byId("question").addEventListener("input", () => isBusy || tell());
