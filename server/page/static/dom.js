export const byId = (id) => document.getElementById(id);

/** Strings among the children become text nodes. Nothing on this page is parsed as markup. */
export function element(tag, properties = {}, children = []) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children) made.append(child);
  return made;
}

export const button = (label, onclick, properties = {}) =>
  element("button", { type: "button", onclick, ...properties }, [label]);

/** Setting the same value again would move the caret, or make a screen reader repeat it. */
export function assign(node, properties) {
  for (const [name, value] of Object.entries(properties)) if (node[name] !== value) node[name] = value;
}

/** Like `replaceChildren`, but nodes that stay keep their focus, selection and scrolling. */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Arranges freshly made nodes, keeping each old one that is equal to its successor. */
export function patch(parent, nodes) {
  const old = [...parent.childNodes];
  arrange(parent, nodes.map((node, index) => (old[index]?.isEqualNode(node) ? old[index] : node)));
}

export function showProblem(message = "") {
  assign(byId("problem"), { textContent: message, hidden: !message });
}

/** For an event's handler: what it throws is shown. */
export const showingProblems = (action) => async (...given) => {
  showProblem();
  try {
    await action(...given);
  } catch (error) {
    showProblem(error.message);
  }
};

const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

/** Not on a touch screen, where the keyboard would cover the conversation. */
export function returnToMessage() {
  if (!isTouchScreen()) byId("question").focus();
}

/** On a touch screen Enter is the only way to a new line, so there it does not send. */
export const isSendKey = (event) =>
  event.key === "Enter" && !event.shiftKey && !event.isComposing &&
  (event.ctrlKey || event.metaKey || !isTouchScreen());
