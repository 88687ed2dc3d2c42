import "./chat.js";
import { byId, showProblem } from "./dom.js";
import { listModels } from "./models.js";
import { showTokens } from "./tokens.js";

const VIEWS = ["chat", "tokens"];

for (const chosen of VIEWS) {
  byId(`show-${chosen}`).onclick = () => {
    for (const view of VIEWS) {
      byId(`${view}-view`).hidden = view !== chosen;
      byId(`show-${view}`).ariaPressed = String(view === chosen);
    }
    if (chosen === "tokens") showTokens();
  };
}
listModels().catch((error) => showProblem(error.message));
