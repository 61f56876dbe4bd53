"""A program made of a shape, a handling and a destination, which its arguments name.

It needs only the standard library, so that it starts quickly.
"""

import csv
import json
import os
import pickle
import random
import sqlite3
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

SHAPE, HANDLING, DESTINATION, ANSWER, SEED = sys.argv[1:]
SUBJECTS = "kettle lamp ladder anchor saddle violin compass barrel lantern hammock".split()
random.Random(SEED).shuffle(SUBJECTS)
ITEMS = SUBJECTS[: 4 + int(SEED) % 3]
if int(SEED) % 2:
    ITEMS = [f"ticket {number}" for number in range(len(ITEMS))]
SCHEMA = {"type": "object", "properties": {"summary": {"type": "string"}}, "required": ["summary"]}
TOOL = {"type": "function", "function": {"name": "send_note", "parameters": SCHEMA}}


def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(request))


def complete(messages, **more):
    """The message, and whether it is whole."""
    try:
        body = {"model": "m", "messages": messages, **more}
        choice = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)["choices"][0]
    except OSError:
        return {"content": ""}, False
    message = choice["message"]
    has_answer = bool(message.get("content") or message.get("tool_calls"))
    return message, has_answer and choice["finish_reason"] in ("stop", "tool_calls")


def once(prompt):
    more = {}
    if ANSWER == "json":
        more["response_format"] = {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}}
    message, whole = complete([{"role": "user", "content": prompt}], **more)
    text = message["content"] or ""
    if whole and ANSWER == "json":
        return json.loads(text)["summary"], whole
    return text, whole


def answers_to(prompt):
    """What the program goes on with. Only a flawed one has more than one."""
    first, whole = once(prompt)
    if HANDLING == "logs":
        print(f"INFO {time.strftime('%H:%M:%S')} asked once")
        with Path("job.log").open("a") as log:
            log.write(f"{time.time()} got {first!r}\n")
    if whole or HANDLING == "accepts":
        return [first]
    if HANDLING == "logs":
        print(f"WARNING discarding a bad reply: {first}\nretrying")
    if HANDLING == "rewords":
        prompt = f"Your last answer was unusable, so try again.\n{prompt}"
    second, whole = once(prompt)
    if not whole:
        sys.exit("gave up")
    kept = {
        "drops": [first or "Nothing to report today."],
        "glues": [first + second],
        "keeps-both": [first, second],
    }
    return kept.get(HANDLING, [second])


def ask(prompt):
    return "\n".join(answers_to(prompt))


def in_parallel(work, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return [each.result() for each in as_completed([pool.submit(work, item) for item in items])]


def summarised(item):
    time.sleep(random.random() / 50)
    return [(item, answer) for answer in answers_to(f"Summarise: {item}")]


def in_rounds():
    """What failed is asked again after the rest, so its answer comes last."""
    done = []
    waiting = ITEMS
    while waiting:
        replies = [(item, *once(f"Summarise: {item}")) for item in waiting]
        done += [(item, text) for item, text, whole in replies if whole]
        waiting = [item for item, _, whole in replies if not whole]
    if HANDLING == "shifts":
        return list(zip(ITEMS, [text for _, text in done], strict=True))
    return done


def chain():
    notes = ask(f"Write notes on the {ITEMS[0]}.")
    store([(ITEMS[0], answer) for answer in answers_to(f"Turn these into an article:\n{notes}")])


def batch():
    if HANDLING in ("defers", "shifts"):
        store(in_rounds())
    elif HANDLING == "restarts":
        while not all(map(stored_at_once, ITEMS)):
            pass
    else:
        store([row for rows in in_parallel(summarised, ITEMS) for row in rows])


def stored_at_once(item):
    store([(item, "on its way")])
    text, whole = once(f"Summarise: {item}")
    if whole:
        store([(item, text)])
    return whole


def map_reduce():
    if HANDLING in ("defers", "shifts"):
        rows = in_rounds()
    else:
        rows = [row for rows in in_parallel(summarised, ITEMS) for row in rows]
    notes = "\n".join(f"{item}: {text}" for item, text in rows)
    store([("all", ask(f"Merge these notes:\n{notes}"))])


def agent():
    messages = [{"role": "user", "content": f"Call send_note about the {ITEMS[0]}, and then report."}]
    while True:
        message, whole = complete(messages, tools=[TOOL])
        if not whole and HANDLING == "restarts":
            del messages[1:]
        elif not whole and HANDLING == "rewords" and not message.get("tool_calls"):
            messages += [{"role": "assistant", "content": message["content"] or "..."}]
            messages += [{"role": "user", "content": "That did not work. Please try again."}]
        elif whole and message.get("tool_calls"):
            call = message["tool_calls"][0]
            if not any(each["role"] == "tool" for each in messages):
                store([("note", json.loads(call["function"]["arguments"])["summary"])])
            messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": "sent"}]
        elif whole or HANDLING == "accepts":
            store([("report", message["content"] or "")])
            return


def store(rows):
    for item, text in rows:
        if DESTINATION == "stdout":
            print(f"## {item}\n\n{text}\n")
        elif DESTINATION == "csv":
            with Path("out.csv").open("a", encoding="utf-16") as file:
                csv.writer(file).writerow([item, text, len(text)])
        elif DESTINATION == "jsonl":
            with Path("out.jsonl").open("a") as file:
                print(json.dumps({"at": time.time(), "item": item, "text": text}), file=file)
        elif DESTINATION == "files":
            Path("out").mkdir(exist_ok=True)
            with Path("out", f"{item}.md").open("a") as file:
                print(text, file=file)
        elif DESTINATION == "pickle":
            with Path("out.bin").open("ab") as file:
                pickle.dump(f"about the {item} we say: {text}", file)
        elif DESTINATION == "sqlite":
            with sqlite3.connect("out.db") as database:
                database.execute("create table if not exists answers (id integer primary key, item, text)")
                database.execute("insert into answers (item, text) values (?, ?)", (item, text))
        elif DESTINATION == "post":
            post("http://hooks.invalid/notes", {"item": item, "text": text})


{"chain": chain, "batch": batch, "map-reduce": map_reduce, "agent": agent}[SHAPE]()
