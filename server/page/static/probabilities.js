/** A reply's tokens, shaded where the model was unsure. A tap or the arrow keys pick one to read. */

import { element } from "./dom.js";
import { newId } from "./ids.js";

const UNSURE_BELOW = 0.5;

const percent = (logprob) => (logprob < Math.log(0.0005) ? "<0.1%" : `${(100 * Math.exp(logprob)).toFixed(1)}%`);
const spelled = (token) => element("bdi", {}, [token.replaceAll("\n", "↵").replaceAll("\t", "⇥").replaceAll(" ", "␣")]);
const chanceOf = (piece) => Math.exp(piece.reduce((sum, { logprob }) => sum + logprob, 0));

/** Tokens that spell one character between them make one piece, so that the text reads as written. */
function piecesOf(tokens) {
  const pieces = [];
  for (const token of tokens) {
    if (pieces.at(-1)?.at(-1).text === "") pieces.at(-1).push(token);
    else pieces.push([token]);
  }
  return pieces;
}

/** A line break has no width, nor has a token of control characters. The style sheet gives each a sign. */
function clickable(text) {
  if (/^[\p{Cf}\p{Cc}]+$/u.test(text) && !/[\n\t]/.test(text)) return [element("i", { className: "invisible" }, [text])];
  return text.split(/(\n)/).map((part) => (part === "\n" ? element("i", { className: "break" }, [part]) : part));
}

function reading({ token, logprob, likeliest }) {
  const chance = ([text, value], className) => element("span", { className }, [spelled(text), ` ${percent(value)}`]);
  const others = likeliest.filter(([other]) => other !== token).map((other) => chance(other, "other"));
  return element("p", { className: "row" }, [chance([token, logprob], "chosen"), ...others]);
}

export function probabilities(tokens) {
  const pieces = piecesOf(tokens);
  const prefix = newId();
  const spans = pieces.map((piece, index) => {
    const span = element("span", { id: `${prefix}-${index}`, role: "option" }, clickable(piece.at(-1).text || "�"));
    span.style.setProperty("--doubt", (1 - chanceOf(piece)).toFixed(3));
    return span;
  });
  const text = element("div", { className: "shaded plain", dir: "auto", role: "listbox", tabIndex: 0, ariaLabel: "Tokens of the reply" }, spans);
  const readout = element("div", { className: "readout", role: "status" });
  let picked = 0;

  function pick(index) {
    if (!spans[index]) return;
    spans[picked].ariaSelected = "false";
    spans[(picked = index)].ariaSelected = "true";
    text.setAttribute("aria-activedescendant", spans[index].id);
    readout.replaceChildren(...pieces[index].map(reading));
  }

  text.onclick = ({ target }) => pick(spans.indexOf(target.closest("[role=option]")));
  text.onkeydown = (event) => {
    const rightwards = text.matches(":dir(rtl)") ? -1 : 1;
    const isUnsure = (piece) => chanceOf(piece) < UNSURE_BELOW;
    const index = {
      ArrowRight: picked + rightwards,
      ArrowLeft: picked - rightwards,
      ArrowDown: pieces.findIndex((piece, place) => place > picked && isUnsure(piece)),
      ArrowUp: pieces.findLastIndex((piece, place) => place < picked && isUnsure(piece)),
      Home: 0,
      End: pieces.length - 1,
    }[event.key];
    if (index === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    pick(index);
    spans[picked].scrollIntoView({ block: "nearest" });
  };
  pick(0);
  const hint = "Stronger shading is more doubt. Tap a token, or use ← and →. ↑ and ↓ go to the unsure ones.";
  return [text, readout, element("p", { className: "note" }, [hint])];
}
