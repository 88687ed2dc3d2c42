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
    if (usage?.completion_tokens > 1 && this.#firstAt) {
      const speed = (1000 * (usage.completion_tokens - 1)) / (performance.now() - this.#firstAt);
      this.#notes.add(`${usage.completion_tokens} tokens at ${speed.toFixed(1)} tokens/s`);
    }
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
