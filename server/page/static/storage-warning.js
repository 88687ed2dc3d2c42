/** The warning that changes are not being stored, and the question before they are left behind. */

import { current } from "./current.js";
import { assign, byId } from "./dom.js";
import { exportJson } from "./exporting.js";
import { showingProblems } from "./problems.js";
import { hasUnsaved, onChange, save, storageFailure } from "./store.js";

onChange(() => {
  byId("storage-problem").hidden = !storageFailure();
  assign(byId("storage-reason"), { textContent: `${storageFailure().replace(/\.$/, "")}. What you write now is not being saved.` });
});
byId("save-again").onclick = save;
byId("rescue").onclick = showingProblems(() => exportJson([current], current.title));
addEventListener("beforeunload", (event) => storageFailure() && hasUnsaved() && event.preventDefault());
