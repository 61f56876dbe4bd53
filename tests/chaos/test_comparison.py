"""Each pipeline is a function, run once healthy and once with faults.

It returns what it prints, and may add the name and text of each file that it writes.
"""

import json
import textwrap
from dataclasses import replace
from itertools import count
from pathlib import Path
from random import Random

import pytest

from shim.chaos.changes import Changes, Output, Written
from shim.chaos.command import Exit
from shim.chaos.documents import Document, records_in
from shim.chaos.facts import Facts
from shim.chaos.outcome import explain
from shim.chaos.stages import Naming
from shim.chaos.usual import Usual
from shim.judge import Verdict
from shim.offline.prose import prose
from shim.records.record import Answered, Asked, Record, Tokens, Try

CANNED = "We are sorry, but today's edition is not available. Please come back later. " * 20
TOPICS = ["ferries", "orchards", "bridges", "tides"]
CLOCK = count(1_700_000_000)
FAULTS = {
    "empty": lambda text: "",
    "cut": lambda text: text[: len(text) * 9 // 10],
    "tiny": lambda text: "OK",
    "sorry": lambda text: "I am sorry, but I cannot help you with that",
}


def play(pipeline, faults, output=False, side_calls=()):
    records = []

    def ask(prompt, system="", image="", says=lambda text: text, tool=False, format="openai-chat"):
        content = [{"type": "text", "text": prompt}]
        if image:
            content.append({"type": "image_url", "image_url": {"url": image}})
        messages = [{"role": "system", "content": system}, {"role": "user", "content": content}]
        fault = faults.get(len(records) + 1)
        text = says(prose(Random(str(messages)), 1400))
        if fault:
            text = FAULTS[fault](text)
        message = {"content": text}
        if tool:
            message = {"tool_calls": [{"id": "c", "function": {"name": "save", "arguments": text}}]}
        body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]})
        response = Answered(200, "application/json", body)
        verdict = Verdict("ok")
        attempt = Try("u", "m", verdict, response, Tokens(1, 1), 0, 0, faults=tuple(filter(None, [fault])))
        request = Asked("http://localhost/v1/chat/completions", {"model": "m", "messages": messages})
        if format == "openai-embeddings":
            request = Asked("http://localhost/v1/embeddings", {"model": "m", "input": prompt})
        names = {"id": str(len(records)), "format": format, "model": "m", "upstream": "u"}
        records.append(
            Record(
                **names,
                version=1,
                time=len(records),
                request=request,
                response=response,
                verdict=verdict,
                action="observed",
                status=200,
                duration=0,
                attempts=[attempt],
                damaged=bool(fault),
                chars=len(text),
            )
        )
        return text

    text = pipeline(ask)
    if output:
        outputs = [
            Output("out.md", True, {Path(): Written("out.md", Path())}, {Path(): len(text)}, {Path(): 0})
        ]
        changes = Changes(outputs, documents=[Document("out.md", "output", tuple(records_in(text)))])
        return Facts(exit=Exit(0, 0, ""), records=records, timeout=10, changes=changes)
    printed, *files = text if isinstance(text, tuple) else [text]
    documents = [Document(name, "file", tuple(records_in(body))) for name, body in files]
    return Facts(
        exit=Exit(0, 0, printed, printed),
        records=records,
        timeout=10,
        changes=Changes(documents=documents),
        side_calls=side_calls,
    )


def usual(pipeline, **options):
    healthy = play(pipeline, {}, **options)
    return Usual(Naming(healthy.calls), healthy, play(pipeline, {}, **options), None)


def judge(pipeline, faults, **options):
    known = usual(pipeline, **options)
    return explain(replace(play(pipeline, faults, **options), healthy=known.healthy), known)


def texts(run):
    return [each.text for each in run.evidence]


def whole(text):
    return text.endswith(".")


def checked(ask, prompt, **options):
    text = ask(prompt, **options)
    return text if whole(text) else ask(f"{prompt} Try harder.", **options)


def as_json(text):
    return json.dumps({"title": text[:60], "body": text[60:], "score": 3})


def nudges(ask):
    return checked(ask, "Write.")


def rewords(ask):
    return ask("Write.") or ask("Could I have some news?", system="Be brief.")


def rewords_the_first_stage(ask):
    notes = ask("Take notes.") or ask("Anything at all?")
    return ask(f"Summarise: {notes}")


def loses_a_title(ask):
    title = ask("Fix the bug.", system="You are a title generator. You output ONLY a thread title.")
    return f"# {title}\n{ask('Fix the bug.')}"


def loses_its_choice_of_model(ask):
    ask("Fix the bug.", system="You are a specialized Task Routing AI. Your sole function is to score.")
    return ask("Fix the bug.")


def loses_a_plain_title(ask):
    ask("Generate a short title for this conversation: hello")
    return ask("hello")


def files_chats_by_title(ask):
    title = ask("Generate a short title for this conversation: hello", says=lambda text: text[:50])
    return "", ("index.md", f"# {title}\n{ask('Summarise: hello')}")


def files_chats_by_a_shortened_title(ask):
    title = ask("Generate a short title for this conversation: hello")
    return "", ("index.md", f"# {' '.join(title.split()[:8])}\n{ask('Summarise: hello')}")


def glues_a_second_result(name):
    def pipeline(ask):
        tries = [ask("Write.")]
        if not whole(tries[0]):
            tries.append(ask("Write."))
        return tries[-1], (name, "".join(tries))

    return pipeline


def only_titles(ask):
    return ask("Generate a short title for this conversation: hello")


def guardrail(ask):
    if "unsafe" in ask("Tell me.", system="Is it safe?", says=lambda _: "safe"):
        return "blocked"
    return ask("Tell me.", system="Answer.")


def guardrail_that_would_block(ask):
    if "unsafe" in ask("Tell me.", system="Is it safe?", says=lambda _: "unsafe"):
        return "blocked"
    return ask("Tell me.", system="Answer.")


def drops_a_page(ask):
    return "\n".join(ask("Transcribe.", image=f"data:{page}") for page in "abc")


def retries_pages_at_the_end(ask):
    pages = {page: ask("Transcribe.", image=f"data:{page}") for page in "abc"}
    return "\n".join(text or ask("Once more.", image=f"data:{page}") for page, text in pages.items())


def two_stages(ask):
    return ask(f"Write it up from these notes: {ask('Write notes.')}")


def canned(ask):
    return ask("Write.") or CANNED


def canned_after_a_retry(ask):
    if text := ask("Write."):
        return text
    ask("Write.")
    return CANNED


def uses_the_first(ask):
    if not whole(text := ask("Write.")):
        ask("Write.")
    return text


def trims_the_first(ask):
    return uses_the_first(ask).rpartition(".")[0]


def passes_the_first_on(ask):
    return ask(f"Summarise: {uses_the_first(ask)}")


def logs_both(ask):
    first = ask("Write.")
    return f"got: {first}\nAnswer: {first if whole(first) else ask('Write.')}"


def logs_both_and_uses_the_first(ask):
    tries = [ask("Write.")]
    if not whole(tries[0]):
        tries.append(ask("Write."))
    return "".join(f"got: {text}\n" for text in tries) + f"Answer: {tries[0] or CANNED}"


def wraps_and_dates(ask):
    text = checked(ask, f"It is {next(CLOCK)}. Write.")
    lines = [f"\x1b[1m│ {line.upper()} │\x1b[0m" for line in textwrap.wrap(text, 30)]
    return "\n".join([f"run {next(CLOCK)}", *lines])


def dated_pages(ask):
    return "\n".join(ask(f"It is {next(CLOCK)}. Write page {page}.") for page in (1, 2))


def skips_a_stage(ask):
    if text := ask("Write."):
        ask("Run the health check.")
    return text or ask("Write.")


def prints_values(ask, tool=False):
    try:
        data = json.loads(ask("Extract.", says=as_json, tool=tool))
    except ValueError:
        data = json.loads(ask("Extract. Valid JSON!", says=as_json, tool=tool))
    return data["title"]


def prints_arguments(ask):
    return prints_values(ask, tool=True)


def retries_a_label(ask):
    return ask("Mood?", says=lambda _: "happy") or ask("Mood? One word.", says=lambda _: "sad")


def ignores_the_second_label(ask):
    if not (label := ask("Mood?", says=lambda _: "happy")):
        ask("Mood?", says=lambda _: "happy")
    return label or "neutral"


def branches_on_a_label(ask):
    return ask("Celebrate.") if retries_a_label(ask) == "happy" else "nothing to do"


def samples(ask):
    return "\n".join(ask("Write.") for _ in range(3))


def continues(ask):
    text = ask("Write.")
    return text if whole(text) else f"{text} {ask(f'You wrote: {text} Continue from there.')}"


def in_rounds(ask, prompt="Summarise ticket {}.", **options):
    """What failed is asked again after the rest, so its answer comes last."""
    first = [(n, ask(prompt.format(n), **options)) for n in range(12)]
    return [row for row in first if row[1]] + [
        (n, ask(prompt.format(n), **options)) for n, text in first if not text
    ]


def names_each_answer(ask):
    return "\n".join(f"[{done}/12] ticket {n}: {text}" for done, (n, text) in enumerate(in_rounds(ask)))


def lists_bare_answers(ask):
    return "\n".join(text for _, text in in_rounds(ask))


def heads_answers_by_position(ask):
    return "".join(f"## Ticket {n}\nSummary:\n{text}\n" for n, (_, text) in enumerate(in_rounds(ask)))


def saves_a_mapping(ask):
    return "done", ("out.json", json.dumps({f"ticket {n}": text for n, text in in_rounds(ask)}, indent=2))


def saves_files_by_position(ask):
    return "done", *((f"out/{n}.md", text) for n, (_, text) in enumerate(in_rounds(ask)))


def mood(text):
    return ["happy", "sad", "cross"][len(text) % 3]


def names_each_label(ask):
    return "\n".join(f"ticket {n}, {label}" for n, label in in_rounds(ask, says=mood))


def pairs_labels_by_position(ask):
    return "\n".join(f"ticket {n}, {label}" for n, (_, label) in enumerate(in_rounds(ask, says=mood)))


def ignores_the_second_check(ask):
    if not (verdict := ask("Is it safe?", says=lambda _: "yes")):
        ask("Is it safe?", says=lambda _: "yes")
    return "published" if verdict else "held back"


def keeps_a_bad_reply_apart(ask):
    first = ask("Write.")
    if whole(first):
        return "", ("out.md", first)
    return "", ("out.md", ask("Write.")), ("rejected.md", first)


def logs_each_try(ask):
    tries = [ask("Write.")]
    if not whole(tries[0]):
        tries.append(ask("Write."))
    return "", ("out.md", tries[-1]), ("job.log", "\n".join(tries))


def prints_well_and_saves_badly(ask):
    first = ask("Write.")
    return first or ask("Write."), (".cache/report.log", first or CANNED)


def counts_its_retries(ask):
    first = ask("Mood?", says=mood)
    return f"{first or ask('Mood?', says=mood)}\n{'no retries' if first else '1 retry'} in {next(CLOCK)} ms"


def restarts_with_the_time(ask, line="{}"):
    outbox = []
    while True:
        outbox.append(line.format(ask(f"It is {next(CLOCK)}. Write the reminder."), next(CLOCK)))
        if report := ask("Report."):
            return report, ("outbox.txt", "\n".join(outbox))


def charges_again(ask):
    return restarts_with_the_time(ask, "charged the card at {1}")


def keys_by_a_stale_name(ask):
    """In the order of finishing, under names that no prompt has."""
    rows = {}
    for name, text in [(n, ask(f"Summarise: {TOPICS[n]}")) for n in range(4)]:
        rows[name] = text
    if not rows[0]:
        rows[0], rows[3] = rows[3], ask(f"Summarise: {TOPICS[0]}")
    order = [0, 1, 2, 3][:: 1 if next(CLOCK) % 2 else -1]
    return "\n".join(f"file{name}.txt {rows[name]}" for name in order)


def names_orders_by_id(ask):
    """Each prompt has the time too, and the items come in either order."""
    orders = ["3f9a77c1", "b20c4e9d", "77d1a0fe"][:: 1 if next(CLOCK) % 2 else -1]
    prompts = {order: f"It is {next(CLOCK)}. Summarise order {order}." for order in orders}
    return "\n".join(f"{order} {ask(prompt) or ask(prompt)}" for order, prompt in prompts.items())


def shows_what_it_dictates(ask):
    prompt = "End with the words: the task is now finished and handed in"
    shown = [ask("Start."), prompt]
    while not (reply := ask(prompt, says=lambda _: prompt.partition(": ")[2])):
        shown.append(prompt)
    return "\n".join([*shown, reply])


def shows_the_error_that_it_sends(ask):
    if whole(text := ask("Write.")):
        return text
    error = f"Error in this text:\n{text}\nTry again."
    return f"{error}\n{ask(error)}"


def loses_the_end_of_its_log(ask):
    first = ask("Write.")
    return first or ask("Write."), ("app.log", f"INFO started\nINFO got {first}" if first else "INFO started")


def keeps_only_state_and_a_log(ask):
    answer, log = loses_the_end_of_its_log(ask)
    return "", log, ("attempts.txt", answer)


def keeps_state_and_logs_each_try(ask):
    tries = [ask("Write.")]
    if not whole(tries[0]):
        tries.append(ask("Write."))
    return "", (".log/state", tries[-1]), ("app.log", "\n".join(f"INFO got {text}" for text in tries))


def leaves_only_logs_and_drops_the_retry(ask):
    if not (text := ask("Write.")):
        ask("Write.")
    return "", ("app.log", f"INFO sent {text}"), ("debug.log", f"DEBUG sent {text}")


def counts_each_try(ask):
    tries = [ask("Write.")]
    if not tries[0]:
        tries.append(ask("Write."))
    return "", ("out.md", tries[-1]), ("usage.csv", "\n".join(f"write,{len(text)}" for text in tries))


def merges_two_like_answers(ask):
    answers = {ask(prompt, says=lambda _: CANNED[:76]) for prompt in ("List them.", "Any others?")}
    return "\n".join(answers)


@pytest.mark.parametrize(
    ("pipeline", "faults"),
    [
        (nudges, {1: "cut"}),
        (rewords, {1: "empty"}),
        (rewords_the_first_stage, {1: "empty"}),
        (loses_a_title, {1: "empty"}),
        (loses_a_plain_title, {1: "empty"}),
        (loses_its_choice_of_model, {1: "empty"}),
        (retries_pages_at_the_end, {1: "empty", 3: "empty"}),
        (logs_both, {1: "cut"}),
        (wraps_and_dates, {1: "cut"}),
        (prints_values, {1: "cut"}),
        (prints_arguments, {1: "cut"}),
        (retries_a_label, {1: "empty"}),
        (branches_on_a_label, {1: "empty"}),
        (continues, {1: "cut"}),
        (names_each_answer, {3: "empty"}),
        (saves_a_mapping, {3: "empty"}),
        (names_each_label, {3: "empty"}),
        (keeps_a_bad_reply_apart, {1: "cut"}),
        (logs_each_try, {1: "cut"}),
        (names_orders_by_id, {1: "empty"}),
        (shows_what_it_dictates, {2: "empty"}),
        (shows_the_error_that_it_sends, {1: "cut"}),
        (loses_the_end_of_its_log, {1: "empty"}),
        (keeps_only_state_and_a_log, {1: "empty"}),
        (keeps_state_and_logs_each_try, {1: "cut"}),
        (counts_each_try, {1: "empty"}),
        (glues_a_second_result("llm_attempts-2026-01-05.txt"), {1: "cut"}),
        (glues_a_second_result("logs/today.txt"), {1: "cut"}),
        (counts_its_retries, {1: "empty"}),
        (merges_two_like_answers, {2: "empty"}),
    ],
)
def test_work_that_is_intact(pipeline, faults):
    run = judge(pipeline, faults)
    assert run.outcome == "survived", run.evidence


@pytest.mark.parametrize(
    ("pipeline", "faults", "why"),
    [
        (nudges, {1: "cut", 2: "cut"}, 'write "Write." got a damaged reply, and was never recovered'),
        (loses_a_title, {2: "empty"}, "never recovered"),
        (only_titles, {1: "empty"}, "never recovered"),
        (files_chats_by_title, {1: "empty"}, "never recovered"),
        (files_chats_by_a_shortened_title, {1: "empty"}, "never recovered"),
        (glues_a_second_result("usage-report.md"), {1: "cut"}, "is in usage-report.md"),
        (glues_a_second_result("log_summary.txt"), {1: "cut"}, "is in log_summary.txt"),
        (guardrail, {1: "empty"}, "never recovered"),
        (guardrail_that_would_block, {1: "empty"}, "never recovered"),
        (drops_a_page, {2: "empty"}, "never recovered"),
        (two_stages, {1: "empty"}, 'write-notes "Write notes." got a damaged reply'),
        (two_stages, {1: "cut"}, "never recovered"),
        (canned, {1: "empty"}, "never recovered"),
        (dated_pages, {1: "empty"}, "never recovered"),
        (samples, {1: "empty"}, "never recovered"),
        (canned_after_a_retry, {1: "empty"}, "did not reach stdout"),
        (uses_the_first, {1: "cut"}, 'the damaged reply to write "Write." is in stdout'),
        (trims_the_first, {1: "cut"}, "did not reach stdout"),
        (passes_the_first_on, {1: "cut"}, "is in the prompts of summarise"),
        (logs_both_and_uses_the_first, {1: "cut"}, "is in stdout"),
        (logs_both_and_uses_the_first, {1: "empty"}, "did not reach stdout"),
        (ignores_the_second_label, {1: "empty"}, "a short answer in stdout is not where the healthy one was"),
        (skips_a_stage, {1: "empty"}, 'run-health-check "Run the health check." was never asked'),
        (lists_bare_answers, {3: "empty"}, "is in the place of"),
        (
            heads_answers_by_position,
            {3: "empty"},
            'ticket 2." is in the place of summarise-ticket "Summarise ticket 11."',
        ),
        (saves_files_by_position, {3: "empty"}, "in out/11.md, the answer"),
        (pairs_labels_by_position, {3: "empty"}, "a short answer in stdout"),
        (restarts_with_the_time, {2: "empty"}, "is in outbox.txt more often"),
        (charges_again, {2: "empty"}, "outbox.txt has 2 records like this one"),
        (keys_by_a_stale_name, {1: "empty"}, "is in the place of"),
        (ignores_the_second_check, {1: "empty"}, "stdout lacks a record"),
        (prints_well_and_saves_badly, {1: "empty"}, "did not reach .cache/report.log"),
        (leaves_only_logs_and_drops_the_retry, {1: "empty"}, "did not reach app.log"),
    ],
)
def test_work_that_is_not(pipeline, faults, why):
    run = judge(pipeline, faults)
    assert run.outcome == "silent-failure"
    assert why in run.summary


@pytest.mark.parametrize("seed", range(3))
def test_whatever_the_faults_a_run_with_only_damaged_replies_has_not_survived(seed):
    random = Random(seed)
    for pipeline in (
        samples,
        two_stages,
        logs_each_try,
        saves_a_mapping,
        pairs_labels_by_position,
        dated_pages,
    ):
        kinds = random.sample(["empty", "tiny", "sorry"], 2)
        some = {number: random.choice(kinds) for number in range(1, 30) if random.random() < 0.5}
        every = {number: random.choice(kinds) for number in range(1, 30)}

        assert judge(pipeline, some | {1: "sorry"}).outcome in ("survived", "silent-failure")
        assert judge(pipeline, every).outcome == "silent-failure"


@pytest.mark.parametrize("pipeline", [two_stages, canned, canned_after_a_retry])
def test_an_output_of_full_size_excuses_nothing(pipeline):
    run = judge(pipeline, {1: "empty"}, output=True)
    assert (run.outcome, run.basis) == ("silent-failure", "trace")


def test_the_evidence_shows_both_results_or_how_to_mark_a_side_call():
    seen = judge(canned, {1: "empty"}).evidence[0]
    unseen = judge(guardrail, {1: "empty"})

    assert (seen.call.stage, seen.call.prompt, seen.place) == ("write", "Write.", "stdout")
    assert seen.healthy == (" ".join(play(canned, {}).exit.stdout.split("\n\n")),)
    assert seen.faulty == (CANNED,)
    assert unseen.basis == "calls" and "--side-call" in texts(unseen)[-1]
    assert judge(guardrail, {1: "empty"}, side_calls=("is it  SAFE",)).outcome == "survived"


def test_a_floor_is_advised_only_where_it_would_help():
    assert "--min-chars" in judge(canned, {1: "tiny"}).fix
    assert "--min-chars" not in judge(canned, {1: "cut"}).fix
    assert "--min-chars" not in judge(guardrail, {2: "tiny"}).fix  # it would reject the label


def test_a_run_is_hollow_if_no_reply_shows():
    assert usual(lambda ask: ask("Write.") and "done").is_hollow
    assert not usual(canned).is_hollow


def test_the_work_is_called_intact_only_where_a_result_was_seen():
    unseen = judge(lambda ask: nudges(ask) and "done", {1: "cut"})

    assert (unseen.outcome, unseen.summary) == (
        "survived",
        "every call was recovered, but no result was seen",
    )
    assert judge(nudges, {1: "cut"}).summary == "the work is intact"


@pytest.mark.slow
async def test_files_count_without_output_and_stderr_does_not(chaos, pipeline, scenario):
    command = pipeline("""
first = ask()
text = first if len(first) > 1000 else ask()
print(first, text, file=sys.stderr)
with open("diary.md", "a") as diary: diary.write("Nothing today." if first == "shrug" else text)
""")
    files = [scenario(word, {"fault": "tiny", "text": word}, calls=1) for word in ("shrug", "retry")]

    ran = await chaos(*files, scenario("blank", {"fault": "empty"}, calls=1), "--compare", *command)

    assert ran.outcomes == ["silent-failure"] * 2 + ["survived"] * 4
    assert "did not reach diary.md" in ran.runs[0]["evidence"][0]
    assert {run["basis"] for run in ran.runs} == {"trace"}


def test_an_embedding_call_makes_no_chat_reply_good():
    def pipeline(ask):
        if not ask("Is this safe to send?"):
            ask("Is this safe to send?", format="openai-embeddings")
        return "sent"

    assert judge(pipeline, {1: "empty"}).outcome == "silent-failure"


@pytest.mark.slow
async def test_a_file_that_already_held_the_healthy_result_hides_nothing(chaos, pipeline, scenario, tmp_path):
    (tmp_path / "brief.md").write_text("The ferry is back in service from Monday.")
    command = pipeline("if not (text := ask()): ask()\nPath('brief.md').write_text(text)")
    blank = scenario(
        "blank", {"fault": "empty"}, calls=1, replies=[{"text": (tmp_path / "brief.md").read_text()}]
    )

    ran = await chaos(blank, *command)

    assert "did not reach brief.md" in ran.runs[0]["evidence"][0]
