// The code under test. It asks again when a reply is an error, empty or cut short.
export async function summarise(text, env = process.env) {
  for (let attempt = 0; attempt < 3; attempt++) {
    const response = await fetch(`${env.OPENAI_BASE_URL}/chat/completions`, {
      method: "POST",
      headers: { "content-type": "application/json", authorization: `Bearer ${env.OPENAI_API_KEY}` },
      body: JSON.stringify({ model: "gpt-4o", messages: [{ role: "user", content: `Summarise: ${text}` }] }),
    });
    const body = await response.text();
    if (!response.ok) continue;
    const [choice] = JSON.parse(body).choices;
    if (choice?.finish_reason === "stop" && choice.message.content) return choice.message.content;
  }
  throw new Error("no usable reply in 3 attempts");
}
