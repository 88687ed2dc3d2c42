/** Sets LaTeX as MathML with Temml 0.14.0. Our copy has an added `export` line and no font, so the system's math font is used. */

import { element } from "./dom.js";
import { lazily, remembering } from "./lazy.js";

/** In ems and in points. */
const LARGEST_SPACE = [20, 200];

const typesetter = lazily(async () => {
  const styled = new Promise((onload, onerror) => {
    document.head.append(element("link", { rel: "stylesheet", href: "static/temml/Temml-Local.css", onload, onerror }));
  });
  return (await Promise.all([import("./temml/temml.min.mjs"), styled]))[0].default;
});

const typeset = remembering(500, (latex, displayMode) => {
  const node = element("span", { className: displayMode ? "formula display" : "formula", dir: "ltr", title: latex.trim() });
  try {
    // To TeX, a bare % hides the rest of its line. A model means per cent.
    const whole = latex.replace(/\\.|%/gs, (found) => (found === "%" ? "\\%" : found));
    typesetter().render(whole, node, { displayMode, throwOnError: true, maxSize: LARGEST_SPACE, wrap: "tex" });
  } catch {
    return undefined;
  }
  // A \label could take the id of one of the page's controls, and a \ref would change the address.
  for (const labelled of node.querySelectorAll("[id]")) labelled.removeAttribute("id");
  return node.textContent.trim() && !node.querySelector("[href]") ? node : undefined;
});

/** Nothing for what is not valid, or while the library is on its way. */
export const formula = (latex, isDisplayed) => typesetter() && typeset(latex, isDisplayed);
