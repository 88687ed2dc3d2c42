/** Reads the schema that was typed or pasted: takes it out of an API's wrapper, and finds misspelt keywords. */

const NAMED_SCHEMAS = ["properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"];
const SCHEMAS = [
  "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "additionalProperties", "unevaluatedProperties",
  "propertyNames", "allOf", "anyOf", "oneOf", "not", "if", "then", "else",
];
const RULES = [
  ...NAMED_SCHEMAS, ...SCHEMAS, "type", "enum", "const", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
  "minLength", "maxLength", "pattern", "format", "required", "dependentRequired", "minProperties", "maxProperties", "minItems",
  "maxItems", "uniqueItems", "minContains", "maxContains", "$ref",
];
const KEYWORDS = [...RULES, "description", "title", "default"];
/** One letter from a keyword, and meant as written. */
const NOT_MISSPELT = ["id", "in", "note", "$id"];
const SHORT_FORMS = { min: "minimum", max: "maximum", minlen: "minLength", maxlen: "maxLength", regex: "pattern" };
/** Where a response format or a tool has its schema. */
const WRAPPED = ["response_format", "json_schema", "schema", "function", "parameters", "input_schema"];

const isObject = (value) => value?.constructor === Object;

export function unwrapped(given) {
  if (!isObject(given)) return given;
  const isRule = (name) => RULES.includes(name) && !(name === "type" && ["json_schema", "function"].includes(given.type));
  const inner = WRAPPED.find((name) => isObject(given[name]));
  return inner && !Object.keys(given).some(isRule) ? unwrapped(given[inner]) : given;
}

/** Whether at most `edits` letters are added, dropped, changed or swapped. */
function isNear(a, b, edits) {
  if (a === b) return true;
  if (a[0] === b[0]) return isNear(a.slice(1), b.slice(1), edits);
  const swapped = a[1] === b[0] && a[0] === b[1] ? [[2, 2]] : [];
  return edits > 0 && [[1, 0], [0, 1], [1, 1], ...swapped].some(([x, y]) => isNear(a.slice(x), b.slice(y), edits - 1));
}

function meantBy(name) {
  if (KEYWORDS.includes(name) || NOT_MISSPELT.includes(name) || name.startsWith("x-")) return undefined;
  const plain = name.toLowerCase().replace(/[-_ ]/g, "");
  const within = (edits) => KEYWORDS.find((keyword) => isNear(plain, keyword.toLowerCase(), edits));
  return Object.hasOwn(SHORT_FORMS, plain) ? SHORT_FORMS[plain] : (within(0) ?? within(1) ?? (plain.length > 6 ? within(2) : undefined));
}

function* misspellings(schema, path) {
  if (Array.isArray(schema)) for (const [index, each] of schema.entries()) yield* misspellings(each, [...path, index]);
  if (!isObject(schema)) return;
  for (const [name, value] of Object.entries(schema)) {
    if (meantBy(name)) yield `“${name}”${path.length ? ` in ${path.join(".")}` : ""} is no keyword. Did you mean “${meantBy(name)}”?`;
    else if (SCHEMAS.includes(name)) yield* misspellings(value, [...path, name]);
    else if (NAMED_SCHEMAS.includes(name) && isObject(value)) {
      for (const [key, each] of Object.entries(value)) yield* misspellings(each, [...path, name, key]);
    }
  }
}

/** To the standard a misspelt keyword is no fault, and the reply would not keep to it. */
export function checkSpelling(schema) {
  const found = [...misspellings(schema, [])];
  if (found.length) throw new Error(`The schema's ${found.join(" ")}`);
}
