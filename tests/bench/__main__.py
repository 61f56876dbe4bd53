"""The benchmark. docs/evidence.md has its method and its figures.

--rivals names the bin folder of an environment with LiteLLM and TensorZero, to measure those too.
--exchanges names the file of recorded exchanges that the part `exchanges` replays.

usage: python -m tests.bench [--rivals BIN] [--exchanges FILE] [--rounds N] [PART]...
parts: cpu exchanges framings mitmproxy start streams memory growth
"""

import argparse
import asyncio
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

import aiohttp
import uvloop

from tests.bench import targets
from tests.bench.exchanges import healthy_and_whole, replay
from tests.bench.load import all_new, conversation, prose, send, streamed, without_full_stop

ROUNDS, CLIENTS, CHUNKS, ROUND_CPU = 31, 10, 200, 0.15
SMALL = conversation(1, 1000)
LOADS = {
    "1 kB request": (SMALL, 1),
    "1 kB, no full stop": (without_full_stop(conversation(1, 1000)), 1),
    "256 kB request": (conversation(200, 256_000), 1),
    "256 kB, all new": (all_new(conversation(200, 256_000)), 1),
    "256 kB, streamed": (streamed(50, 5, conversation(200, 256_000)), 1),
    "stream chunk": (streamed(CHUNKS, 5), CHUNKS),
}


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*heads):
    print()
    row(*heads)
    row(*["---"] * len(heads))


async def cpu_per_call(target, body, calls, clients=CLIENTS):
    before = target.cpu()
    await send(target, body, calls, clients)
    return (target.cpu() - before) / calls


async def compare(measured):
    """Each target's CPU as a multiple of the first's: the median over interleaved rounds."""
    cells = {target.name: [] for target in measured}
    for body, units in LOADS.values():
        costs, calls = {target.name: [] for target in measured}, {}
        for target in measured:  # a warm-up, which also sizes the rounds
            await send(target, body, CLIENTS, CLIENTS)
            cost = await cpu_per_call(target, body, CLIENTS * (1 if "stream" in body else 20))
            calls[target.name] = CLIENTS * min(
                1 if "stream" in body else 300, 1 + int(ROUND_CPU / CLIENTS / max(cost, 1e-4))
            )
        for _ in range(ROUNDS):
            for target in measured:
                costs[target.name].append(await cpu_per_call(target, body, calls[target.name]) / units)
        for name, own in costs.items():
            ratio = median(a / b for a, b in zip(own, costs[measured[0].name], strict=True))
            cells[name].append(f"{ratio:.2f} ({median(own) * 1e6:,.0f} µs)")
    table("CPU", *LOADS)
    for name, values in cells.items():
        row(name, *values)


async def latency(direct, measured):
    times = {target.name: ([], []) for target in [direct, *measured]}
    for _ in range(ROUNDS):
        for target in [direct, *measured]:
            times[target.name][0].extend(whole for _, whole in await send(target, SMALL, 10, 1))
            times[target.name][1].extend(first for first, _ in await send(target, streamed(3, 5), 3, 1))
    table("Added, at one client", "to a whole call", "to the first token")
    for target in measured:
        pairs = zip(times[target.name], times[direct.name], strict=True)
        row(target.name, *(f"{(median(own) - median(base)) * 1000:.2f} ms" for own, base in pairs))


async def cpu(stack, folder, provider, upstream, options):
    measured = targets.proxies(stack, folder, upstream, options.rivals)
    await compare(measured)
    await latency(provider, measured)


async def exchanges(stack, folder, provider, upstream, options):
    recorded = healthy_and_whole(options.exchanges)
    command = [*targets.SERVERS, "recorded", "{port}", options.exchanges]
    source = stack.enter_context(targets.started("recorded", folder, command))
    rounds = []
    for _ in range(ROUNDS):
        # New proxies each round, since real traffic does not hold each conversation dozens of times.
        with ExitStack() as running:
            pair = targets.relay_and_shim(running, folder, source.url.removesuffix(targets.PATH))
            rounds.append([await cpu_per_exchange(target, recorded) for target in pair])
    table("CPU for a call", "relay", "shim")
    row_of_pairs(f"{len(recorded):,} exchanges of {Path(options.exchanges).name}", rounds)


async def cpu_per_exchange(target, recorded):
    await replay(target, recorded, CLIENTS)  # a warm-up
    before = target.cpu()
    await replay(target, recorded, CLIENTS)
    return (target.cpu() - before) / len(recorded)


def row_of_pairs(name, rounds):
    """Each round has the relay's cost and shim's."""
    bare, own = (median(costs) * 1e6 for costs in zip(*rounds, strict=True))
    ratio = median(guarded / relayed for relayed, guarded in rounds)
    row(name, f"1.00 ({bare:.0f} µs)", f"{ratio:.2f} ({own:.0f} µs)")


async def framings(stack, folder, provider, upstream, options):
    order = f"stream {CHUNKS} 5 @@@@@@@@"
    loads = {
        "NDJSON": (targets.OLLAMA_PATH, order),
        "AWS event stream": (targets.CONVERSE_PATH, [{"text": order}]),
    }
    both = targets.relay_and_shim(stack, folder, upstream)
    table("CPU for a chunk", "relay", "shim")
    for name, (path, content) in loads.items():
        body = {"model": "m", "messages": [{"role": "user", "content": content}]}
        pair = [replace(target, url=target.url.replace(targets.PATH, path)) for target in both]
        await check_guarded(pair[1], body)
        rounds = [[await cpu_per_call(each, body, CLIENTS) / CHUNKS for each in pair] for _ in range(ROUNDS)]
        row_of_pairs(name, rounds)


async def check_guarded(shim, body):
    """A stream that shim only relayed would flatter it."""
    async with aiohttp.ClientSession() as session, session.post(shim.url, json=body) as response:
        await response.read()
    if response.headers.get("x-shim-verdict") not in ("pending", "ok"):
        raise SystemExit(f"shim did not judge {shim.url}: {dict(response.headers)}")


async def mitmproxy(stack, folder, provider, upstream, options):
    measured = targets.interceptors(stack, folder, upstream)
    await compare(measured)
    await latency(provider, measured)


async def start(stack, folder, provider, upstream, options):
    helps, readies = [], []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        subprocess.run([*targets.SHIM, "--help"], check=True, capture_output=True)
        helps.append(time.perf_counter() - began)
        with targets.shim("shim", folder, upstream) as shim:
            readies.append(shim.ready_after)
    print(f"\n`shim --help`: {median(helps):.2f} s; `shim serve` listens after {median(readies):.2f} s")


async def streams(stack, folder, provider, upstream, options):
    shim = stack.enter_context(targets.shim("shim", folder, upstream))
    sending, peak, sockets = asyncio.create_task(send(shim, streamed(100, 200), 2000, 2000)), 0, 0
    while not (await asyncio.wait([sending], timeout=0.25))[0]:
        peak, sockets = max(peak, shim.megabytes()), max(sockets, shim.process.num_fds())
    whole = len(sending.result())
    print(f"\n{whole:,} streams arrived whole; at the peak, {sockets:,} sockets and {peak:.0f} MB")


async def memory(stack, folder, provider, upstream, options):
    shim = stack.enter_context(
        targets.shim("shim", folder, upstream, "--journal", Path(folder, "journal.jsonl"))
    )
    table("Calls, each a new conversation", "Memory")
    for done in range(20_000, 100_001, 20_000):
        await send(shim, SMALL, 20_000, CLIENTS)
        row(f"{done:,}", f"{shim.megabytes():.1f} MB")


def prompt(text):
    return {"model": "m", "messages": [{"role": "user", "content": "@@@@@@@@ " + text}]}


async def growth(stack, folder, provider, upstream, options):
    loads = {
        "10,000 chunks": lambda times: streamed(10_000 * times, 0),
        "10,000 chunks of a near loop": lambda times: streamed(10_000 * times, 0, prompt("near loop")),
        "200 messages": lambda times: all_new(conversation(200 * times, 256_000 * times)),
        "1 MB of prose": lambda times: prompt(prose(1_000_000 * times, 5)),
        "1 MB of open braces": lambda times: prompt('{"a":' * 200_000 * times),
        "1 MB of JSON-like lines": lambda times: prompt('{"a": [1, {"b": x}\n' * 50_000 * times),
        "1 MB of whole JSON lines": lambda times: prompt('{"a": 1}\n' * 110_000 * times),
    }
    table(
        "Load", "CPU", "at ten times the size", "Memory added", "at ten times", "Longest wait of a small call"
    )
    for name, make in loads.items():
        costs, added, waits = [], [], []
        for times in (1, 10):
            with targets.shim("shim", folder, upstream) as shim:
                await send(shim, SMALL, 1, 1)
                body, calls, idle = make(times), 30 // times, shim.megabytes()
                costs.append(await cpu_per_call(shim, body, calls, 1))
                added.append(peak_megabytes(shim) - idle)
                if times == 10:
                    # In a thread, so that our own work on the huge call is not counted as the proxy's.
                    huge = asyncio.create_task(asyncio.to_thread(asyncio.run, send(shim, body, 2, 1)))
                    while not huge.done():
                        waits += [whole for _, whole in await send(shim, SMALL, 5, 1)]
        row(
            name,
            *(f"{c * 1000:,.0f} ms" for c in costs),
            *(f"{m:.0f} MB" for m in added),
            f"{max(waits) * 1000:.0f} ms",
        )


def peak_megabytes(target):
    status = Path(f"/proc/{target.process.pid}/status")
    return (
        int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
        if status.exists()
        else target.megabytes()
    )


async def main(parts, options):
    command = [*targets.SERVERS, "provider", "{port}"]
    with tempfile.TemporaryDirectory() as folder, targets.started("provider", folder, command) as provider:
        for part in parts:
            with ExitStack() as stack:
                await PARTS[part](stack, folder, provider, provider.url.removesuffix(targets.PATH), options)


PARTS = {
    part.__name__: part for part in (cpu, exchanges, framings, mitmproxy, start, streams, memory, growth)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--rivals", default=str(Path(sys.executable).parent))
    parser.add_argument("--exchanges", default="tests/data/reported.jsonl")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("parts", nargs="*")
    options = parser.parse_args()
    ROUNDS = options.rounds
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 8192 if hard < 0 else min(hard, 8192)), hard))
    uvloop.run(main(options.parts or list(PARTS), options))
