// Start `shim serve --control`, then run `node --test` in this folder.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { summarise } from "./summarise.mjs";

const RUNS = `${process.env.SHIM_URL ?? "http://127.0.0.1:8787"}/_shim/runs`;

async function shim(method, path, body) {
  const headers = { "x-shim-token": process.env.SHIM_TOKEN ?? "" };
  const response = await fetch(RUNS + path, { method, headers, body: JSON.stringify(body) });
  const answer = await response.json();
  assert.ok(response.ok, answer.error?.message);
  return answer;
}

async function begin(t, scenario) {
  const { id, env } = await shim("POST", "", { scenario });
  t.after(() => shim("DELETE", `/${id}`));
  return { env: { ...env, OPENAI_API_KEY: "made-up" }, report: () => shim("GET", `/${id}`) };
}

describe("summarise", { concurrency: true }, () => {
  test("asks again after an empty reply", async (t) => {
    const run = await begin(t, { phases: [{ calls: 1, faults: [{ fault: "empty" }] }] });
    assert.ok(await summarise("the minutes", run.env));
    const { faults_fired, unrecovered } = await run.report();
    assert.deepEqual(faults_fired, ["empty"]);
    assert.deepEqual(unrecovered, []);
  });

  test("fails loudly when every reply is empty", async (t) => {
    const run = await begin(t, { faults: [{ fault: "empty" }] });
    await assert.rejects(summarise("the minutes", run.env), /no usable reply/);
    assert.equal((await run.report()).calls.length, 3);
  });
});
