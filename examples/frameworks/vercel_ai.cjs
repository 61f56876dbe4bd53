// Vercel's AI SDK: one tool, and the answer streamed to stdout.
const { openai } = require("@ai-sdk/openai");
const { stepCountIs, streamText, tool } = require("ai");
const { z } = require("zod");

const getNews = tool({
  description: "Today's news on a topic.",
  inputSchema: z.object({ topic: z.string() }),
  execute: async ({ topic }) => `${topic}: the ferry is back.`,
});

async function main() {
  const { textStream } = streamText({
    model: openai("gpt-4o"),
    prompt: "Call getNews, then write today's brief.",
    tools: { getNews },
    stopWhen: stepCountIs(5),
  });
  for await (const text of textStream) process.stdout.write(text);
}

main();
