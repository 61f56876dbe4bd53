"""What the verdict of `shim chaos` costs on a long agent and on a large batch.

usage: python -m tests.bench.verdict
"""

import resource
import sys
import tempfile
import time
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

from shim.chaos import runner
from shim.cli import main as shim

TURNS = 500
CALLS = 2000
CLIENT = """
import http.client, json, os, sys, urllib.parse
url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
connection = http.client.HTTPConnection(url.netloc)
def ask(messages):
    while True:
        body = json.dumps({"model": "m", "messages": messages})
        connection.request("POST", url.path + "/chat/completions", body)
        if text := json.load(connection.getresponse())["choices"][0]["message"]["content"]:
            return text
history = []
for number in range(int(sys.argv[2])):
    if sys.argv[1] == "batch":
        history.clear()
    history.append({"role": "user", "content": f"Summarise ticket {number}."})
    history.append({"role": "assistant", "content": ask(history)})
    print(f"ticket {number}:", history[-1]["content"])
"""


def chaos(shape, calls):
    """The outcomes, and the CPU seconds that the longest verdict took."""
    outcomes, seconds = [], []

    def timed(*arguments):
        began = time.thread_time()
        found = explain(*arguments)
        seconds.append(time.thread_time() - began)
        outcomes.append(found.outcome)
        return found

    explain = runner.explain
    scenarios = ["empty-replies", "missing-usage", "--max-calls", str(2 * calls)]
    with tempfile.TemporaryDirectory() as folder, chdir(folder), patch.object(runner, "explain", timed):
        Path("job.py").write_text(CLIENT)
        command = [sys.executable, "job.py", shape, str(calls)]
        with patch.object(sys, "argv", ["shim", "chaos", *scenarios, "--", *command]), suppress(SystemExit):
            shim()
    if set(outcomes) != {"survived"}:
        raise SystemExit(f"the honest {shape} got {outcomes}")
    return max(seconds)


def main():
    agent = chaos("agent", TURNS)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    batch = chaos("batch", CALLS)
    print(f"\nAn agent of {TURNS} turns: {peak:,.0f} MB at the peak, and a verdict in {agent:.1f} s")
    print(f"A batch of {CALLS:,} calls: a verdict in {batch:.1f} s")


if __name__ == "__main__":
    main()
