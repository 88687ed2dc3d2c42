/** One reply, as it streams in. */

import { element } from "./dom.js";
import { codeBlock, markdown } from "./markdown.js";

export class Reply {
  text = "";
  #body = element("div", { className: "body" });
  #thoughts = element("div", { className: "thoughts" });
  #shaded = element("div", { className: "shaded" });
  #figures = element("p", { className: "note" });
  #foldedThoughts = folded("Reasoning", this.#thoughts);
  #foldedTokens = folded("Tokens, shaded where the model was unsure", this.#shaded);
  node = element("article", { className: "assistant", ariaBusy: "true" }, [
    this.#foldedThoughts, this.#body, this.#figures, this.#foldedTokens,
  ]);
  #askedAt = performance.now();
  #firstAt;
  #notes = new Set();
  #isConstrained;

  constructor(isConstrained) {
    this.#isConstrained = isConstrained;
  }

  add({ choices: [choice], usage, dropped_messages: dropped }) {
    if (dropped) this.#notes.add(`${dropped} old messages no longer fit`);
    if (choice?.finish_reason === "length") this.#notes.add("cut at the token limit");
    if (usage && this.#firstAt) this.#notes.add(this.#pace(usage.completion_tokens));
    const { content, reasoning_content: thought } = choice?.delta ?? {};
    if ((content || thought) && !this.#firstAt) {
      this.#firstAt = performance.now();
      this.#notes.add(`first token after ${Math.round(this.#firstAt - this.#askedAt)} ms`);
    }
    if (thought) {
      this.#thoughts.append(thought);
      this.#foldedThoughts.hidden = false;
    }
    this.text += content ?? "";
    this.#shaded.append(...(choice?.logprobs?.content ?? []).map(shadedToken));
  }

  warn(ignored) {
    if (ignored) this.#notes.add(`ignored: ${ignored}`);
  }

  /** A schema can hold text back, and a speed taken from its first token would then be false. */
  #pace(count) {
    const now = performance.now();
    if (this.#isConstrained || count < 2) return `${count} tokens in ${((now - this.#askedAt) / 1000).toFixed(1)} s`;
    return `${count} tokens at ${((1000 * (count - 1)) / (now - this.#firstAt)).toFixed(1)} tokens/s`;
  }

  draw() {
    this.#body.replaceChildren(...(this.#isConstrained ? [codeBlock(this.text)] : markdown(this.text)));
    this.#figures.textContent = [...this.#notes].join(" · ") || "Waiting for the model…";
  }

  end(note) {
    if (note || !this.#notes.size) this.#notes.add(note ?? "The model wrote nothing.");
    this.#foldedTokens.hidden = !this.#shaded.hasChildNodes();
    this.node.ariaBusy = "false";
    this.draw();
  }
}

function folded(title, content) {
  return element("details", { hidden: true }, [element("summary", {}, [title]), content]);
}

function shadedToken({ token, logprob }) {
  const chance = Math.exp(logprob);
  const span = element("span", { title: `${(100 * chance).toFixed(1)}% likely` }, [token]);
  span.style.setProperty("--doubt", (1 - chance).toFixed(3));
  return span;
}
