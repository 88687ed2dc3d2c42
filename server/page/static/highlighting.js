/** Colours code with highlight.js. */

import { element } from "./dom.js";
import { lazily, remembering } from "./lazy.js";

/** Longer code would stall the page while it streams. */
const LONGEST = 30_000;
/** Those that the library's own bundle lacks. */
const MORE_LANGUAGES = ["dart", "dockerfile", "haskell", "julia", "latex", "matlab", "powershell", "scala"];
const ESCAPED = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#x27;": "'" };

const highlighter = lazily(async () => {
  const fetched = async (name) => (await import(`./highlight/${name}.min.js`)).default;
  const [library, ...grammars] = await Promise.all(["highlight", ...MORE_LANGUAGES].map(fetched));
  MORE_LANGUAGES.forEach((name, index) => library.registerLanguage(name, grammars[index]));
  return library;
});

/** The library gives HTML of spans and text alone. It is taken apart here, as the browser may parse no markup. */
const coloured = remembering(30, (code, language) => {
  const open = [new DocumentFragment()];
  const { value } = highlighter().highlight(code, { language, ignoreIllegals: true });
  for (const [, className, text] of value.matchAll(/<span class="([^"]*)">|<\/span>|([^<]+)/g)) {
    if (text) open.at(-1).append(text.replace(/&[^;]+;/g, (escape) => ESCAPED[escape]));
    else if (className) open.push(open.at(-1).appendChild(element("span", { className })));
    else open.pop();
  }
  return open[0]?.textContent === code ? open[0] : undefined;
});

/** A node or a text. The language is never guessed: a log would be coloured as some program. */
export function highlighted(code, language) {
  const isKnown = language && code.length <= LONGEST && highlighter()?.getLanguage(language);
  return (isKnown && coloured(code, language)) || code;
}
