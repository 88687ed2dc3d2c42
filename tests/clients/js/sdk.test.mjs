import assert from "node:assert/strict";
import test from "node:test";
import OpenAI from "openai";
import { zodFunction, zodResponseFormat, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const client = new OpenAI({ baseURL: process.env.BASE_URL, apiKey: "none", maxRetries: 0 });
const input = "Give the capital of Japan as JSON.";
const chat = { model: "chat", messages: [{ role: "user", content: input }], temperature: 0, max_tokens: 80 };
const City = z.object({ name: z.string().max(30), size: z.enum(["small", "large"]).nullable() });

test("a stream equals the plain reply", async () => {
  const plain = await client.chat.completions.create(chat);
  assert.equal(await client.chat.completions.stream(chat).finalContent(), plain.choices[0].message.content);
});

test("Zod parses content and arguments", async () => {
  const typed = await client.chat.completions.parse({ ...chat, response_format: zodResponseFormat(City, "city") });
  assert.equal(typed.choices[0].message.parsed.name, "Tokyo");
  const tools = [zodFunction({ name: "save", parameters: City })];
  const asked = { ...chat, tools, tool_choice: "required", parallel_tool_calls: false };
  const { tool_calls: [call] } = await client.chat.completions.stream(asked).finalMessage();
  City.parse(call.function.parsed_arguments);
});

test("responses stream, parse and are stored", async () => {
  const asked = { model: "chat", input, temperature: 0, text: { format: zodTextFormat(City, "city") } };
  const response = await client.responses.stream(asked).finalResponse();
  assert.equal(response.output_parsed.name, "Tokyo");
  assert.deepEqual(JSON.parse((await client.responses.retrieve(response.id)).output_text), response.output_parsed);
  await client.responses.delete(response.id);
});

test("embeddings have length 1", async () => {
  const { data } = await client.embeddings.create({ model: "embed", input: ["a", "b"] });
  assert.ok(Math.abs(Math.hypot(...data[1].embedding) - 1) < 1e-5);
});

test("errors are typed", async () => {
  await assert.rejects(client.chat.completions.create({ ...chat, model: "absent" }), OpenAI.NotFoundError);
  await assert.rejects(client.chat.completions.create({ ...chat, n: 0 }), { status: 400, param: "n" });
});
