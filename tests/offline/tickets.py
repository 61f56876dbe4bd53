"""A threaded program whose prompts carry all sorts of noise. Its argument seeds the order of its work."""

import itertools
import json
import random
import sys
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import datetime, timedelta

from openai import OpenAI

client = OpenAI(max_retries=3)
order = random.Random(sys.argv[1])
today = datetime.now() + timedelta(days=order.randrange(300))
counter = itertools.count(1)
TICKETS = range(1, 13)


def ask(question):
    with tempfile.TemporaryDirectory() as folder:
        instructions = f"It is {today:%A, %B %d}, {datetime.now():%H:%M:%S.%f}. Trace {uuid.uuid4()}."
        noise = f"Message {next(counter)} from {threading.current_thread().name}, in {folder}"
        messages = [
            {"role": "system", "content": instructions},
            {"role": "user", "content": f"{noise}\n{question}"},
        ]
        for _ in range(3):
            if (
                text := client.chat.completions.create(model="m", messages=messages)
                .choices[0]
                .message.content
            ):
                return text
    sys.exit("no answer")


def work(ticket):
    summary = ask(f"Summarise ticket {ticket}")
    owner = ask(f"Who owns {uuid.uuid5(uuid.NAMESPACE_DNS, str(ticket))}")
    return ticket, summary, owner


def embed(texts):
    rows = client.embeddings.create(model="e", input=texts).data
    return {text: row.embedding for text, row in zip(texts, rows, strict=True)}


with ThreadPoolExecutor(4) as pool:
    futures = [pool.submit(work, ticket) for ticket in order.sample(TICKETS, len(TICKETS))]
    finished = [future.result() for future in as_completed(futures)]
    groups = [[summary for ticket, summary, _ in finished if ticket % 3 == n] for n in range(3)]
    merged = list(pool.map(ask, ["Merge these:\n" + "\n".join(group) for group in groups]))
    summaries = [summary for _, summary, _ in finished]
    vectors = {}
    for batch in pool.map(embed, [summaries[:5], summaries[5:]]):
        vectors |= batch
for ticket, summary, owner in sorted(finished):
    print(json.dumps([ticket, summary, owner, vectors[summary]]))
print(*merged, sep="\n")
