import { call, events } from "./api.js";
import { byId, element, showProblem } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { loadModel } from "./models.js";
import { Reply } from "./reply.js";
import { asCurl, asPython, chatRequest, options } from "./request.js";

const STREAMED = { stream: true, stream_options: { include_usage: true }, logprobs: true, truncation: "auto" };
const [question, log, welcome] = ["question", "messages", "welcome"].map(byId);
const asked = (content) => ({ role: "user", content });
let history = [];
let running;

async function send() {
  const text = question.value.trim();
  if (running || !text) return;
  const { signal } = setRunning(new AbortController());
  const turns = history;
  const bubble = element("article", { className: "user" }, [text]);
  const reply = new Reply(Boolean(options.format.value));
  showProblem();
  welcome.hidden = true;
  question.value = "";
  log.append(bubble, reply.node);
  reply.draw();
  log.scrollTop = log.scrollHeight;
  try {
    const request = chatRequest([...turns, asked(text)]);
    loadModel();
    const response = await call("v1/chat/completions", { ...request, ...STREAMED }, signal);
    reply.warn(response.headers.get("x-tokenmill-ignored-fields"));
    for await (const chunk of events(response)) {
      reply.add(chunk);
      drawSoon(reply);
    }
    reply.end();
  } catch (error) {
    reply.end(signal.aborted ? "stopped" : "broke off");
    if (!signal.aborted) showProblem(error.message);
    if (!reply.text) {
      for (const node of [bubble, reply.node]) node.remove();
      question.value ||= text;
    }
  }
  if (reply.node.isConnected) turns.push(asked(text), { role: "assistant", content: reply.text });
  welcome.hidden = history.length > 0;
  drawSoon(reply);
  setRunning();
}

let frame;
function drawSoon(reply) {
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(() => {
    const follows = log.scrollHeight - log.scrollTop - log.clientHeight < 80;
    reply.draw();
    if (follows) log.scrollTop = log.scrollHeight;
  });
}

function setRunning(controller) {
  if (byId("composer").contains(document.activeElement) || controller) question.focus();
  byId("send").hidden = Boolean(controller);
  byId("stop").hidden = !controller;
  return (running = controller);
}

async function copy(asCode) {
  const draft = question.value.trim();
  const messages = draft || !history.length ? [...history, asked(draft || "Hello!")] : history.slice(0, -1);
  try {
    Object.assign(byId("snippet"), { value: asCode(chatRequest(messages)), hidden: false });
  } catch (error) {
    return showProblem(error.message);
  }
  try {
    await navigator.clipboard.writeText(byId("snippet").value);
    byId("copied").textContent = "Copied.";
  } catch {
    // Browsers keep the clipboard from pages that are neither local nor on HTTPS.
    byId("snippet").select();
    byId("copied").textContent = "Press Ctrl+C to copy it.";
  }
}

const samples = Object.values(EXAMPLES);
const isOwnConstraint = () => options.constraint.value && !samples.some((e) => e.constraint === options.constraint.value);
const showConstraint = () => (byId("constraint").hidden = !options.format.value);

for (const [title, example] of Object.entries(EXAMPLES)) {
  const onclick = () => {
    options.format.value = example.format;
    options.constraint.value = example.constraint;
    question.value = example.question;
    showConstraint();
    send();
  };
  byId("examples").append(element("button", { onclick }, [title]));
}
options.format.onchange = () => {
  if (!isOwnConstraint()) options.constraint.value = samples.find((e) => e.format === options.format.value)?.constraint ?? "";
  showConstraint();
};
byId("composer").onsubmit = byId("options").onsubmit = (event) => {
  event.preventDefault();
  send();
};
question.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
};
byId("stop").onclick = () => running?.abort();
addEventListener("keydown", (event) => event.key === "Escape" && running?.abort());
byId("clear").onclick = () => {
  running?.abort();
  history = [];
  if (!isOwnConstraint()) options.format.value = "";
  showConstraint();
  welcome.hidden = false;
  log.replaceChildren(welcome);
  showProblem();
};
byId("copy-curl").onclick = () => copy(asCurl);
byId("copy-python").onclick = () => copy(asPython);
byId("settings").open = !matchMedia("(max-width: 50rem)").matches;
showConstraint();
