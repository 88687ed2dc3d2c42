/** A text's tokens, with their ids and bytes. */

import { call } from "./api.js";
import { defaults } from "./conversation.js";
import { assign, byId, element } from "./dom.js";
import { chosenModel, serverTrouble } from "./models.js";
import { onChange } from "./store.js";
import { counted } from "./words.js";

const MOST_ROWS = 2000;
const SAMPLE = "A mill grinds 小麦 into 1,024 tokens.";
let asking;
let shown;
/** Once this tab has shown a text, another tab's does not replace it. */
let text;

const showFailure = (words) => assign(byId("tokens-problem"), { textContent: words, hidden: !words });

async function showTokens(model, prompt) {
  asking?.abort();
  const { signal } = (asking = new AbortController());
  const body = { model, prompt, return_token_strs: true, return_token_bytes: true };
  try {
    const found = await (await call("tokenize", { body, signal })).json();
    const rows = found.tokens.slice(0, MOST_ROWS).map((id, n) => row(found.token_strs[n], id, found.token_bytes[n]));
    byId("tokens").replaceChildren(...rows);
    byId("count").textContent = `${counted(found.count, "token")}${found.count > MOST_ROWS ? `; the first ${MOST_ROWS} are shown` : ""}`;
    showFailure("");
  } catch (error) {
    if (signal.aborted) return;
    for (const id of ["tokens", "count"]) byId(id).replaceChildren();
    showFailure(error.message);
  }
}

function row(text, id, bytes) {
  const hex = bytes.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
  const cells = [element("mark", { dir: "auto" }, [text.replaceAll("\n", "↵")]), String(id), hex];
  return element("tr", {}, cells.map((cell) => element("td", {}, [cell])));
}

byId("text").oninput = ({ target }) => defaults.set("tokenized", (text = target.value));

onChange(() => {
  if (byId("tokens-view").hidden) return (shown = undefined);
  const model = chosenModel();
  text ??= defaults.get("tokenized") ?? SAMPLE;
  assign(byId("text"), { value: text });
  // It asks again when the server comes back.
  const wanted = model && JSON.stringify([model, text, !serverTrouble()]);
  if (wanted && wanted !== shown) showTokens(model, text);
  shown = wanted;
});
