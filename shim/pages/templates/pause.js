const SETTLE = 600; // ms for which a pressed switch takes no other press, which would undo the first
const NAMED = 5;

const spoken = (name) => (name === "*" ? "all traffic" : name);

function someOf(names) {
  const more = names.length > NAMED ? ` and ${number(names.length - NAMED)} more` : "";
  return names.slice(0, NAMED).map(spoken).join(", ") + more;
}

// The buttons that pause and resume. `send` makes the request, and `changed` is called after it.
function switches(send, changed) {
  const settling = new Set();
  let paused = [];
  let dropped = []; // the pauses that a restart ended
  // The latest press, until what it asked for holds. It is `stale` once the proxy has not answered.
  let failure = null;
  const conversations = () => paused.filter((name) => name !== "*");

  function label(button) {
    const name = decodeURIComponent(button.dataset.name), verb = paused.includes(name) ? "Resume" : "Pause";
    button.dataset.verb = verb.toLowerCase();
    button.ariaDisabled = settling.has(name);
    if (name !== "*") {
      button.ariaLabel = visible(`${verb} ${name}`);
      setText(button, verb);
    } else if (verb === "Resume" && conversations().length) setText(button, `Resume all but ${number(conversations().length)} paused`);
    else setText(button, `${verb} all traffic`);
    return button;
  }

  function allPaused() {
    if (!paused.includes("*")) return "";
    const after = conversations().length ? `all but ${someOf(conversations())}, paused by name` : "every conversation";
    return `All traffic is paused: every call gets a 429. Resume all lets through ${after}.`;
  }

  function draw() {
    document.querySelectorAll("[data-verb]").forEach(label);
    const restart = dropped.length > 0 && `The proxy restarted, and no longer pauses ${someOf(dropped)}.`;
    const trouble = [failure?.text, restart].filter(Boolean).join(" ");
    const notice = [trouble, allPaused()].filter(Boolean).join(" ");
    setText($("news"), notice);
    $("notice").hidden = !notice;
    $("notice").classList.toggle("alarm", trouble !== "");
    $("dismiss").hidden = !trouble;
    drawInDialog(trouble);
  }

  // An open dialog covers the page's own notice.
  function drawInDialog(trouble) {
    const button = $("call").querySelector("[data-verb]"), notice = $("call").querySelector(".notice");
    if (!trouble || !$("call").open) notice?.remove();
    else if (notice) setText(notice, trouble);
    else button?.after(el("p.notice.alarm", { role: "alert" }, trouble));
  }

  function failureOf(verb, name, error) {
    const stale = error instanceof NoAnswer;
    const unknown = `The proxy did not answer, so it is unknown whether ${spoken(name)} is paused.`;
    return { verb, name, stale, text: stale ? unknown : `Could not ${verb} ${spoken(name)}: ${error.message}.` };
  }

  // Takes the proxy's word on what is paused, and drops or rewrites what that makes untrue.
  function show(names) {
    paused = names;
    dropped = dropped.filter((name) => !paused.includes(name));
    if (failure) {
      const isPaused = paused.includes(failure.name);
      if (isPaused === (failure.verb === "pause")) failure = null;
      else if (failure.stale) failure.text = `The proxy is back, and ${spoken(failure.name)} is ${isPaused ? "still" : "not"} paused.`;
    }
    draw();
  }

  async function press(button) {
    const { verb } = button.dataset, name = decodeURIComponent(button.dataset.name);
    if (settling.has(name)) return;
    settling.add(name);
    failure = null;
    draw();
    try {
      show((await send(`${verb}?conversation=${button.dataset.name}`)).paused);
    } catch (error) {
      failure = failureOf(verb, name, error);
      draw();
    }
    changed();
    setTimeout(() => {
      settling.delete(name);
      draw();
    }, SETTLE);
  }

  $("dismiss").onclick = () => {
    failure = null;
    dropped = [];
    draw();
  };
  // The system's double click may be slower than SETTLE.
  addEventListener("click", ({ target, detail }) => target.dataset.verb && detail < 2 && press(target));
  return {
    // None for a name that the pause route would take for another.
    of: (name) => name !== "*" && name.isWellFormed() && !name.includes("[redacted]") && label(el("button", { "data-name": encodeURIComponent(name) })),
    show,
    restarted(names) {
      dropped.push(...paused.filter((name) => !names.includes(name)));
    },
    disconnected() {
      if (failure) failure.stale = true;
    },
  };
}
