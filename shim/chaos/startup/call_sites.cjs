// Tells shim where each LLM call was made, in a header that shim takes off again.
//
// By the time an SDK sends its request, the user's code is long off the stack. So each promise and timer
// remembers the stack on which it was made, and the one that was being handled then.
"use strict";

const { createHook, executionAsyncResource } = require("async_hooks");
const { ClientRequest } = require("http");
const { fileURLToPath } = require("url");

const HEADER = "x-shim-site";
const LLM_PATH = /completions|responses|messages|embed|generate|converse|invoke|\/api\/chat/i;
// These only carry a call, so their lines say nothing of who made it.
const CARRIER = /\/node_modules\/(openai|@anthropic-ai\/sdk|@google\/genai|ollama|undici|axios|node-fetch|follow-redirects|@aws-sdk|@smithy)\//;
const MOST = 6; // lines of each kind
const FRAMES = 20;
const FOLLOWED = new Set(["PROMISE", "Timeout", "Immediate", "TickObject", "Microtask"]);
const LONGEST_TRAIL = 300; // steps. A long loop must not keep all of its own
const MOST_STEPS = 300000; // after which the program is left to run at its own speed
const COPY = process.env.SHIM_COPY || "";

const trails = new WeakMap();
let made = 0;

function trail(frames) {
  const limit = Error.stackTraceLimit;
  const current = trails.get(executionAsyncResource());
  const length = current && current.length < LONGEST_TRAIL ? current.length + 1 : 1;
  const step = { earlier: length > 1 ? current : undefined, length };
  Error.stackTraceLimit = frames;
  Error.captureStackTrace(step, trail);
  Error.stackTraceLimit = limit;
  return step;
}

function framesOf(step) {
  const prepare = Error.prepareStackTrace;
  Error.prepareStackTrace = (_, frames) => frames;
  const frames = step.stack;
  Error.prepareStackTrace = prepare;
  return Array.isArray(frames) ? frames : [];
}

function field(frame) {
  let file = frame.getFileName() || "";
  if (file.startsWith("file:")) file = fileURLToPath(file);
  if (!file.startsWith("/") || file === __filename || CARRIER.test(file)) return undefined;
  if (COPY && file.startsWith(COPY)) file = file.slice(COPY.length);
  const kind = file.includes("/node_modules/") ? "f" : "u";
  const name = frame.getFunctionName() || "<module>";
  return [kind, encodeURIComponent(file), frame.getLineNumber(), encodeURIComponent(name)].join(",");
}

function site() {
  const framework = new Set();
  for (let step = trail(Infinity); step; step = step.earlier) {
    const fields = framesOf(step).map(field).filter(Boolean);
    const inner = fields.findIndex((each) => each.startsWith("u"));
    for (const each of inner < 0 ? fields : fields.slice(0, inner)) framework.add(each);
    if (inner >= 0) {
      const own = fields.filter((each) => each.startsWith("u"));
      return [...[...framework].slice(0, MOST), ...own.slice(0, MOST)].join(" ");
    }
  }
  return [...framework].slice(0, MOST).join(" ");
}

function mark(method, path, add) {
  try {
    const where = method === "POST" && LLM_PATH.test(path) && site();
    if (where) add(where);
  } catch {
    // The call goes on without its site.
  }
}

// Every Node that the command starts loads this file, so it keeps to syntax that an old one can read.
if (parseInt(process.versions.node, 10) >= 18 && !Object.isFrozen(Error)) {
  const { subscribe } = require("diagnostics_channel");
  const hook = createHook({
    init(_, type, __, resource) {
      if (!FOLLOWED.has(type)) return;
      try {
        trails.set(resource, trail(FRAMES));
      } catch {
        made = MOST_STEPS; // an error here would end the program
      }
      if (++made >= MOST_STEPS) hook.disable();
    },
  }).enable();

  subscribe("undici:request:create", ({ request }) => {
    mark(request.method, request.path, (where) => request.addHeader(HEADER, where));
  });

  const writeHead = ClientRequest.prototype._implicitHeader;
  ClientRequest.prototype._implicitHeader = function _implicitHeader() {
    mark(this.method, this.path, (where) => this.setHeader(HEADER, where));
    return writeHead.call(this);
  };
}
