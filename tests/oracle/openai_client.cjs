// Each feature through OpenAI's JavaScript client. test_openai.py starts the server, with the real model.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const { OpenAI, BadRequestError } = require("openai");

const client = new OpenAI({ apiKey: "none", maxRetries: 0 });
const chat = client.chat.completions;
const messages = [
  { role: "system", content: "Be brief." },
  { role: "user", content: [{ type: "text", text: "What is the capital of France?" }] },
];
const body = { model: "gpt-4o", messages, temperature: 0 };
const place = {
  type: "object",
  properties: { city: { enum: ["Paris", "Rome"] } },
  required: ["city"],
  additionalProperties: false,
};

test("models", async () => {
  assert.equal((await client.models.list()).data.length, 1);
});

test("a whole reply, with logprobs", async () => {
  const [choice] = (await chat.create({ ...body, logprobs: true, top_logprobs: 2, max_tokens: 16 })).choices;
  assert.match(choice.message.content, /Paris/);
  assert.equal(choice.finish_reason, "stop");
  assert.equal(choice.logprobs.content.map((entry) => entry.top_logprobs[0].token).join(""), choice.message.content);
});

test("a stream, with a stop string and usage", async () => {
  const stream = chat.stream({ ...body, stop: "apita", stream_options: { include_usage: true } });
  const { choices, usage } = await stream.finalChatCompletion();
  assert.equal(choices[0].message.content, "The c");
  assert.ok(usage.prompt_tokens_details.cached_tokens > 0);
});

test("completions, with n, a seed and a bias", async () => {
  const ask = async (more) =>
    (await client.completions.create({ model: "m", prompt: "1, 2,", max_tokens: 2, ...more })).choices;
  const sampled = { n: 2, seed: 7, temperature: 2 };
  assert.deepEqual(await ask(sampled), await ask(sampled));
  assert.equal((await ask({ logit_bias: { 504: 100 } }))[0].text, "TheThe");
});

test("a schema", async () => {
  const format = { type: "json_schema", json_schema: { name: "place", strict: true, schema: place } };
  const { choices } = await chat.parse({ ...body, response_format: format });
  assert.deepEqual(choices[0].message.parsed, { city: "Paris" });
});

test("a streamed call, and a turn with its result", async () => {
  const tools = [{ type: "function", function: { name: "map", parameters: place } }];
  const stream = chat.stream({ ...body, tools, tool_choice: { type: "function", function: { name: "map" } } });
  const [{ message, finish_reason }] = (await stream.finalChatCompletion()).choices;
  const [call] = message.tool_calls;
  assert.deepEqual([finish_reason, call.function.name], ["tool_calls", "map"]);
  assert.ok(place.properties.city.enum.includes(JSON.parse(call.function.arguments).city));
  const result = { role: "tool", tool_call_id: call.id, content: "48 N" };
  const { usage } = await chat.create({ ...body, tools, messages: [...messages, message, result], max_tokens: 1 });
  assert.ok(usage.prompt_tokens_details.cached_tokens > usage.prompt_tokens / 2);
});

test("embeddings", async () => {
  const [{ embedding }] = (await client.embeddings.create({ model: "m", input: "A bird" })).data;
  assert.equal(embedding.length, 576);
  assert.ok(Math.abs(Math.hypot(...embedding) - 1) < 1e-4);
});

test("an error", async () => {
  const refused = (error) => error instanceof BadRequestError && error.param === "top_p";
  await assert.rejects(chat.create({ ...body, top_p: 2, stream: true }), refused);
});
