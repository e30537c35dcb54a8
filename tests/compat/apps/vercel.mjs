// A chat route on the Vercel AI SDK, with a scripted model and one tool. Usage: node vercel.mjs PORT
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { convertToModelMessages, simulateReadableStream, stepCountIs, streamText, tool, validateUIMessages } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { z } from "zod";

const usage = { inputTokens: { total: 10 }, outputTokens: { total: 5 } };
const finish = (unified) => ({ type: "finish", finishReason: { unified }, usage });
const say = (kind, words) => [
  { type: `${kind}-start`, id: kind },
  ...words.map((delta) => ({ type: `${kind}-delta`, id: kind, delta })),
  { type: `${kind}-end`, id: kind },
];

function script(prompt) {
  const questions = prompt.filter(({ role }) => role === "user").map(({ content }) => content[0].text);
  if (questions.at(-1) === "Crash.") return [{ type: "error", error: new Error("the model broke") }];
  if (questions.at(-1) === "Ramble.") return [...say("text", ["It all began"]), finish("length")];
  if (questions.at(-1) === "What did I say first?") return [...say("text", [questions[0]]), finish("stop")];
  if (prompt.at(-1).role === "tool") {
    return [...say("reasoning", ["Is it 99?"]), ...say("text", ["It costs ", "12 euros."]), finish("stop")];
  }
  return [{ type: "tool-call", toolCallId: "1", toolName: "price", input: '{"item":"bike"}' }, finish("tool-calls")];
}

const model = new MockLanguageModelV3({
  doStream: async ({ prompt }) => ({ stream: simulateReadableStream({ chunks: script(prompt) }) }),
});
const price = tool({ inputSchema: z.object({ item: z.string() }), execute: async () => "A bike costs 12 euros." });

createServer(async (request, response) => {
  if (request.method !== "POST" || !["/api/chat", "/api/text"].includes(request.url)) {
    return response.writeHead(404).end();
  }
  try {
    const messages = await convertToModelMessages(await validateUIMessages(await json(request)));
    const result = streamText({ model, messages, tools: { price }, stopWhen: stepCountIs(3), onError() {} });
    if (request.url === "/api/text") return result.pipeTextStreamToResponse(response);
    result.pipeUIMessageStreamToResponse(response, {
      messageMetadata: ({ part }) => (part.type === "finish" ? { totalUsage: part.totalUsage } : undefined),
    });
  } catch {
    response.writeHead(500).end();
  }
}).listen(Number(process.argv[2]), "127.0.0.1");
