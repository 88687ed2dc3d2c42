/** A text's tokens, with their ids and bytes. */

import { call } from "./api.js";
import { byId, element, showProblem } from "./dom.js";

const MOST_ROWS = 2000;
let asking;

export async function showTokens() {
  asking?.abort();
  const { signal } = (asking = new AbortController());
  const body = { model: byId("model").value, prompt: byId("text").value, return_token_strs: true, return_token_bytes: true };
  try {
    const found = await (await call("tokenize", body, signal)).json();
    const rows = found.tokens.slice(0, MOST_ROWS).map((id, n) => row(found.token_strs[n], id, found.token_bytes[n]));
    byId("tokens").replaceChildren(...rows);
    byId("count").textContent = `${found.count} tokens${found.count > MOST_ROWS ? `; the first ${MOST_ROWS} are shown` : ""}`;
    showProblem();
  } catch (error) {
    if (!signal.aborted) showProblem(error.message);
  }
}

function row(text, id, bytes) {
  const hex = bytes.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
  const cells = [element("mark", {}, [text.replaceAll("\n", "↵")]), String(id), hex];
  return element("tr", {}, cells.map((cell) => element("td", {}, [cell])));
}

byId("text").oninput = showTokens;
byId("model").addEventListener("change", () => byId("tokens-view").hidden || showTokens());
