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

/** What a button says of its last press is not a difference. */
function isAlike(old, fresh) {
  if (old?.nodeName !== fresh.nodeName) return false;
  if (!(old instanceof Element)) return true;
  const names = new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()]);
  return [...names].every((name) => name === "data-outcome" || old.getAttribute(name) === fresh.getAttribute(name));
}

function updated(old, fresh) {
  if (old?.isEqualNode(fresh)) return old;
  if (!isAlike(old, fresh)) return fresh;
  if (old instanceof Element) patch(old, [...fresh.childNodes]);
  else if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
  else old.data = fresh.data;
  return old;
}

/** Makes the children equal to freshly made nodes with few changes, so that a click or a selection outlasts it. Old handlers stay. */
export function patch(parent, nodes) {
  const old = [...parent.childNodes];
  arrange(parent, nodes.map((node, index) => updated(old[index], node)));
}

const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

/** Not on a touch screen, where the keyboard would cover the conversation. */
export function returnToMessage() {
  if (!isTouchScreen()) byId("question").focus();
}

/** On a touch screen Enter is the only way to a new line, so there it does not send. */
export const isSendKey = (event) =>
  event.key === "Enter" && !event.shiftKey && !event.isComposing &&
  (event.ctrlKey || event.metaKey || !isTouchScreen());
