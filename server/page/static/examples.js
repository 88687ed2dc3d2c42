/** Questions to try, each with the format that its reply keeps to. */

import { current } from "./current.js";
import { button, byId, returnToMessage } from "./dom.js";
import { rechecked, showingProblems } from "./problems.js";
import { ask, checkReady } from "./replying.js";
import { useFormat } from "./settings.js";

const record = (properties) => ({
  type: "object", properties, required: Object.keys(properties), additionalProperties: false,
});
const schema = (value) => ({ format: "schema", constraint: JSON.stringify(value, null, 2) });
const name = { type: "string", maxLength: 40 };

const EXAMPLES = {
  "A note as JSON": {
    question: "Record this as JSON: Ines Costa, 34, lives in Porto and plays the cello.",
    ...schema(record({ name, age: { type: "integer", minimum: 0, maximum: 120 }, city: name, instrument: name })),
  },
  "Three different colours": {
    question: "Which colours does a sunset have? Answer with a JSON list.",
    ...schema({
      type: "array", items: { enum: ["red", "orange", "pink", "purple", "gold"] },
      minItems: 3, maxItems: 3, uniqueItems: true,
    }),
  },
  "A date, by regex": {
    question: "Convert July 20, 1969 to an ISO date.",
    format: "regex",
    constraint: "[0-9]{4}-[0-9]{2}-[0-9]{2}",
  },
};

for (const [title, example] of Object.entries(EXAMPLES)) {
  byId("examples").append(button(title, showingProblems(() => {
    if (current.shown.length) return;
    rechecked(() => checkReady(current, []));
    useFormat(example);
    ask(current, () => ({ text: example.question, files: [], parent: null }));
    returnToMessage();
  })));
}
