/** A text's tokens, with their ids and bytes. */

import { call } from "./api.js";
import { defaults } from "./conversation.js";
import { assign, byId, element, showProblem } from "./dom.js";
import { chosenModel } from "./models.js";
import { onChange } from "./store.js";
import { counted } from "./words.js";

const MOST_ROWS = 2000;
const SAMPLE = "A mill grinds 小麦 into 1,024 tokens.";
let asking;
let shown;

async function showTokens(model, prompt) {
  asking?.abort();
  const { signal } = (asking = new AbortController());
  const body = { model, prompt, return_token_strs: true, return_token_bytes: true };
  try {
    const found = await (await call("tokenize", { body, signal })).json();
    const rows = found.tokens.slice(0, MOST_ROWS).map((id, n) => row(found.token_strs[n], id, found.token_bytes[n]));
    byId("tokens").replaceChildren(...rows);
    byId("count").textContent = `${counted(found.count, "token")}${found.count > MOST_ROWS ? `; the first ${MOST_ROWS} are shown` : ""}`;
    showProblem();
  } catch (error) {
    if (!signal.aborted) showProblem(error.message);
  }
}

function row(text, id, bytes) {
  const hex = bytes.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
  const cells = [element("mark", { dir: "auto" }, [text.replaceAll("\n", "↵")]), String(id), hex];
  return element("tr", {}, cells.map((cell) => element("td", {}, [cell])));
}

byId("text").oninput = ({ target }) => defaults.set("tokenized", target.value);

onChange(() => {
  const [model, text] = [chosenModel(), defaults.get("tokenized") ?? SAMPLE];
  assign(byId("text"), { value: text });
  const wanted = model && !byId("tokens-view").hidden && JSON.stringify([model, text]);
  if (wanted && wanted !== shown) showTokens(model, text);
  shown = wanted;
});
