const SETTLE = 600; // ms for which a pressed switch takes no other press, which would undo the first
const NAMED = 5;

// The buttons that pause and resume. `send` makes the request, and `changed` is called after it.
function switches(send, changed) {
  const settling = new Set();
  let paused = [], failure = "";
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
    const names = conversations(), more = names.length > NAMED ? ` and ${number(names.length - NAMED)} more` : "";
    const after = names.length ? `all but ${names.slice(0, NAMED).join(", ")}${more}, paused by name` : "every conversation";
    return `All traffic is paused: every call gets a 429. Resume all lets through ${after}.`;
  }

  function draw() {
    document.querySelectorAll("[data-verb]").forEach(label);
    const notice = [failure, allPaused()].filter(Boolean).join(" ");
    setText($("notice"), notice);
    $("notice").hidden = !notice;
    $("notice").classList.toggle("alarm", failure !== "");
  }

  async function press(button) {
    const { verb } = button.dataset, name = decodeURIComponent(button.dataset.name);
    if (settling.has(name)) return;
    settling.add(name);
    failure = "";
    $("call").querySelector(".notice")?.remove();
    draw();
    try {
      ({ paused } = await send(`${verb}?conversation=${button.dataset.name}`));
    } catch (error) {
      failure = `Could not ${verb} ${name === "*" ? "all traffic" : name}: ${error.message}.`;
      // An open dialog covers the page's own notice.
      if (button.closest("dialog")) button.after(el("p.notice.alarm", { role: "alert" }, failure));
    }
    draw();
    changed();
    setTimeout(() => {
      settling.delete(name);
      draw();
    }, SETTLE);
  }

  // The system's double click may be slower than SETTLE.
  addEventListener("click", ({ target, detail }) => target.dataset.verb && detail < 2 && press(target));
  return {
    // None for a name that the pause route would take for another.
    of: (name) => name !== "*" && name.isWellFormed() && !name.includes("[redacted]") && label(el("button", { "data-name": encodeURIComponent(name) })),
    show(names) {
      paused = names;
      draw();
    },
  };
}
