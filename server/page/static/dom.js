export const byId = (id) => document.getElementById(id);

/** Strings among the children become text nodes. Nothing on this page is parsed as markup. */
export function element(tag, properties = {}, children = []) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children) made.append(child);
  return made;
}

export function showProblem(message = "") {
  for (const place of document.querySelectorAll(".problem")) {
    place.textContent = message;
    place.hidden = !message;
  }
}
