/** One turn on the page, with what can be done to it. */

import { inHindsight } from "./api.js";
import { copy } from "./clipboard.js";
import { assign, button, byId, element, patch } from "./dom.js";
import { editorFor, isEditing, startEditing } from "./editor.js";
import { figuresOf } from "./figures.js";
import { previews } from "./files.js";
import { librariesLoaded } from "./lazy.js";
import { schemaWarning } from "./losses.js";
import { codeBlock, markdown } from "./markdown.js";
import { probabilities } from "./probabilities.js";
import { showingProblems } from "./problems.js";
import { drawProgress, progressBar } from "./prompt-progress.js";
import { hasProse, readAloud, readingOf, stopReading } from "./reading.js";
import { regenerate } from "./replying.js";
import { requestOf } from "./request.js";
import { runningReplyId } from "./running.js";
import { rangesIn } from "./search.js";
import { showRequest } from "./snippets.js";

export class TurnView {
  #conversation;
  #turn;
  #versions;
  #drawn = [];
  #isRaw = false;
  #editor;
  #model = element("p", { className: "model" });
  #thoughts = element("div", { className: "thoughts plain", dir: "auto" });
  #reasoning = element("details", {}, [element("summary", {}, ["Reasoning"]), this.#thoughts]);
  #files = element("div", { className: "row files" });
  #body = element("div", { className: "body" });
  #error = element("p");
  #figures = element("p", { className: "note figures" });
  #progress = progressBar();
  #voiceNote = element("span", { className: "note", hidden: true }, ["preparing the voice…"]);
  #tokens = element("div", { hidden: true });
  #count = element("span", { className: "note" });
  #buttons = {
    previous: button("‹", () => this.#step(-1), { ariaLabel: "Previous version" }),
    next: button("›", () => this.#step(1), { ariaLabel: "Next version" }),
    copy: button("Copy", ({ target }) => copy(this.#turn.text, target)),
    edit: button("Edit", () => startEditing(this.#conversation, this.#turn)),
    regenerate: button("Regenerate", showingProblems(({ detail: clicks }) => clicks < 2 && regenerate(this.#conversation, this.#turn))),
    read: button("Read aloud", showingProblems(({ detail: clicks }) => clicks < 2 && this.#toggleReading())),
    raw: button("Raw", () => this.#toggleRaw(), { ariaPressed: "false" }),
    probabilities: button("Probabilities", () => this.#toggleTokens(), { ariaExpanded: "false" }),
    request: button("Request", () => showRequest("The request that was sent", requestOf(this.#conversation, this.#turn))),
  };
  #stepper = element("span", { className: "versions" }, [this.#buttons.previous, this.#count, this.#buttons.next]);
  #actions = element("div", { className: "actions" });
  node = element("article", { tabIndex: -1 }, [
    this.#model, this.#reasoning, this.#files, this.#body, this.#error, this.#figures, this.#progress, this.#actions, this.#tokens,
  ]);

  constructor(conversation) {
    this.#conversation = conversation;
    const { previous, next, ...others } = this.#buttons;
    this.#actions.append(this.#stepper, ...Object.values(others), this.#voiceNote);
    for (const [name, each] of Object.entries(this.#buttons)) each.name = name;
  }

  /** `versions` are the turn and its siblings. */
  draw(turn, versions, isLast) {
    const isRunning = runningReplyId(this.#conversation) === turn.id;
    const isEdited = isEditing(this.#conversation, turn);
    const state = [turn, versions.length, isRunning, isEdited, librariesLoaded];
    if (!this.#turn) this.#files.append(...previews(this.#conversation, turn.files));
    [this.#turn, this.#versions] = [turn, versions];
    if (state.some((part, index) => part !== this.#drawn[index])) {
      this.#drawParts(isRunning, isEdited);
      this.#drawBody();
      this.#drawActions(isRunning);
    }
    this.#drawn = state;
    this.#drawError(isLast);
    this.#drawReading();
    this.#drawEditor(isEdited);
  }

  /** With `uncovers`, it opens the reasoning or shows the text as written, if the match is only there. */
  rangesOf(pattern, uncovers) {
    const inText = () => rangesIn(this.#body, pattern);
    if (uncovers && this.#turn.text.search(pattern) < 0) this.#reasoning.open = true;
    else if (uncovers && !inText().length && !this.#isRaw) this.#toggleRaw();
    return [...inText(), ...rangesIn(this.#thoughts, pattern)];
  }

  focusLike({ name }) {
    const like = this.#buttons[name];
    (like?.checkVisibility() ? like : this.node).focus({ preventScroll: true });
  }

  #drawParts(isRunning, isEdited) {
    const { role, model, thoughts = "" } = this.#turn;
    const figures = role === "assistant" ? figuresOf(this.#turn, isRunning, this.#conversation) : "";
    if (this.node.ariaBusy === "true" && !isRunning) byId("announcement").textContent = `${model}: ${this.#turn.text}`;
    assign(this.node, { className: role, ariaLabel: model ?? "You", ariaBusy: String(isRunning) });
    assign(this.#model, { textContent: model ?? "", hidden: !model });
    patch(this.#thoughts, [new Text(thoughts)]);
    assign(this.#figures, { textContent: figures, hidden: !figures });
    drawProgress(this.#progress, isRunning && this.#turn.progress);
    this.#reasoning.hidden = !thoughts;
    this.#files.hidden = this.#actions.hidden = isEdited;
    this.#body.hidden = isEdited || !this.#turn.text;
  }

  /** Red only while it is what to deal with next. After that it is a note of what happened. */
  #drawError(isLast) {
    const { error, figures } = this.#turn;
    const past = inHindsight(error);
    const words = past ?? (error || schemaWarning(figures?.ignored));
    const isUrgent = isLast && !past;
    assign(this.#error, { textContent: words, hidden: !words, className: isUrgent ? "problem" : "note", role: isUrgent ? "alert" : null });
  }

  #drawBody() {
    const { role, text, format } = this.#turn;
    if (role === "user" || this.#isRaw) patch(this.#body, [element("div", { className: "plain", dir: "auto" }, [text])]);
    else patch(this.#body, format ? [codeBlock(text, "", format === "schema" ? "json" : "")] : markdown(text));
    this.#body.classList.toggle("raw", this.#isRaw);
  }

  #drawActions(isRunning) {
    const { role, text, tokens, request, ending } = this.#turn;
    const isReply = role === "assistant";
    const place = this.#versions.indexOf(this.#turn);
    const offered = {
      copy: text, raw: isReply && text, probabilities: tokens?.length, request: request && !isRunning,
      edit: !isReply || (text && !isRunning), regenerate: isReply && !isRunning, read: !isRunning && hasProse(this.#turn),
    };
    for (const [name, isOffered] of Object.entries(offered)) this.#buttons[name].hidden = !isOffered;
    assign(this.#buttons.regenerate, { textContent: ending === "failed" ? "Try again" : "Regenerate" });
    this.#stepper.hidden = this.#versions.length < 2;
    this.#count.textContent = `${place + 1}/${this.#versions.length}`;
    this.#buttons.previous.ariaDisabled = String(place === 0);
    this.#buttons.next.ariaDisabled = String(place === this.#versions.length - 1);
  }

  #drawReading() {
    const phase = readingOf(this.#turn);
    assign(this.#buttons.read, { textContent: phase ? "Stop reading" : "Read aloud", className: phase ? "active" : "" });
    this.#voiceNote.hidden = phase !== "preparing";
  }

  #drawEditor(isEdited) {
    if (isEdited && !this.#editor) {
      this.#editor = editorFor(this.#conversation, this.#turn);
      this.#body.after(this.#editor.node);
    } else if (!isEdited && this.#editor) {
      const hadFocus = this.#editor.node.contains(document.activeElement);
      this.#editor.node.remove();
      this.#editor = undefined;
      if (hadFocus) this.#buttons.edit.focus();
    }
    this.#editor?.draw();
  }

  #step(by) {
    const other = this.#versions[this.#versions.indexOf(this.#turn) + by];
    if (other) this.#conversation.show(other);
  }

  #toggleReading() {
    return readingOf(this.#turn) ? stopReading() : readAloud(this.#turn);
  }

  #toggleRaw() {
    this.#buttons.raw.ariaPressed = String((this.#isRaw = !this.#isRaw));
    this.#drawBody();
  }

  /** Built only when asked for, since a long reply has thousands. */
  #toggleTokens() {
    const opens = this.#tokens.hidden;
    this.#tokens.hidden = !opens;
    this.#buttons.probabilities.ariaExpanded = String(opens);
    this.#tokens.replaceChildren(...(opens ? probabilities(this.#turn.tokens) : []));
    this.#tokens.firstChild?.focus({ preventScroll: true });
    if (opens) this.#tokens.scrollIntoView({ block: "nearest" });
  }
}
