// Two turns on each route, whole and streamed. Prints what the tool got, and the last answer.
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const server = { baseURL: process.env.BASE_URL, apiKey: "none" };
const models = [
  createOpenAI(server).responses("m"),
  createOpenAI(server).chat("m"),
  createOpenAICompatible({ name: "tokenmill", ...server })("m"),
];
for (const model of models) {
  for (const run of [generateText, streamText]) {
    const cities = [];
    const weather = tool({
      inputSchema: z.object({ city: z.string(), days: z.number().int().optional() }),
      execute: ({ city }) => (cities.push(city), { sky: "sleet-42" }),
    });
    const options = { model, tools: { weather }, stopWhen: stepCountIs(3), maxRetries: 0 };
    const messages = [{ role: "user", content: "Weather?" }];
    const first = await run({ ...options, messages });
    messages.push(...(await first.response).messages, { role: "user", content: "Thanks!" });
    const second = await run({ ...options, messages });
    console.log(JSON.stringify([cities, await first.text, await second.text]));
  }
}
