import assert from "node:assert/strict";
import test from "node:test";
import Anthropic from "@anthropic-ai/sdk";
import { betaZodTool } from "@anthropic-ai/sdk/helpers/beta/zod";
import { zodOutputFormat } from "@anthropic-ai/sdk/helpers/zod";
import ollama from "ollama";
import { z } from "zod";

const claude = new Anthropic({ baseURL: process.env.BASE_URL, apiKey: "none", maxRetries: 0 });
const user = (content) => [{ role: "user", content }];
const capital = { model: "chat", messages: user("Name the capital of Japan.") };
const asJson = { model: "chat", messages: user("Give the capital of Japan as JSON.") };
const office = { model: "tools", messages: user("In which city does Ines work?") };
const City = z.object({ name: z.string(), size: z.enum(["small", "large"]) });
const Person = z.object({ person: z.string() });
const finder = { name: "find_office", description: "The city in which a person works." };
const findOffice = ({ person }) => `${person} works in Tokyo.`;
const brief = { max_tokens: 80, temperature: 0 };
const options = { num_predict: 80, temperature: 0 };

test("Anthropic: a stream equals the plain reply", async () => {
  const [{ text }] = (await claude.messages.create({ ...capital, ...brief })).content;
  assert.match(text, /Tokyo/);
  assert.equal(await claude.messages.stream({ ...capital, ...brief }).finalText(), text);
});

test("Anthropic: a tool loop", async () => {
  const tools = [betaZodTool({ ...finder, inputSchema: Person, run: findOffice })];
  const last = await claude.beta.messages.toolRunner({ ...office, ...brief, tools, stream: true });
  assert.match(last.content[0].text, /Tokyo/);
});

test("Anthropic: a schema", async () => {
  const reply = await claude.messages.parse({ ...asJson, ...brief, output_config: { format: zodOutputFormat(City) } });
  assert.equal(reply.parsed_output.name, "Tokyo");
});

test("Anthropic: errors are typed", async () => {
  await assert.rejects(claude.messages.create({ ...capital, ...brief, model: "absent" }), Anthropic.NotFoundError);
  await assert.rejects(claude.messages.create({ ...capital, max_tokens: -5 }), { status: 400, message: /max_tokens/ });
});

test("Ollama: a stream equals the plain reply", async () => {
  const { message } = await ollama.chat({ ...capital, options });
  let streamed = "";
  for await (const part of await ollama.chat({ ...capital, options, stream: true })) streamed += part.message.content;
  assert.match(streamed, /Tokyo/);
  assert.equal(streamed, message.content);
});

test("Ollama: a tool loop", async () => {
  const tools = [{ type: "function", function: { ...finder, parameters: z.toJSONSchema(Person) } }];
  const { message } = await ollama.chat({ ...office, tools, options });
  const { name, arguments: given } = message.tool_calls[0].function;
  const messages = [...office.messages, message, { role: "tool", tool_name: name, content: findOffice(given) }];
  assert.match((await ollama.chat({ ...office, messages, tools, options })).message.content, /Tokyo/);
});

test("Ollama: a schema", async () => {
  const { message } = await ollama.chat({ ...asJson, format: z.toJSONSchema(City), options });
  assert.equal(City.parse(JSON.parse(message.content)).name, "Tokyo");
});

test("Ollama: errors are typed", async () => {
  await assert.rejects(ollama.chat({ ...capital, model: "absent" }), { status_code: 404, message: /not found/ });
});
