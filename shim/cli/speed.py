"""The options of `shim chaos` that make it quicker."""

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from shim.chaos.plan import Plan
from shim.chaos.preload.program import program_of
from shim.errors import UsageError

MAX_JOBS = 64
_OPTIONS = [
    click.option("--jobs", metavar="N", type=click.IntRange(1, MAX_JOBS), help="Make N runs at once."),
    click.option("--preload", is_flag=True, help="Import a Python command's packages once."),
    click.option("--shard", metavar="I/N", help="Play only the Ith of N shares of the scenarios."),
]


def speed_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def with_speed(plan: Plan, flags: dict[str, Any]) -> Plan:
    if flags["shard"]:
        plan = replace(plan, shard=_shard(flags["shard"]))
        if not plan.share:
            raise UsageError(
                f"--shard {flags['shard']} gets no scenario; use at most {len(plan.scenarios)} shards"
            )
    if flags["preload"]:
        if sys.platform != "linux":
            raise UsageError("--preload works only on Linux")
        program_of(plan.command, Path.cwd())
        plan = replace(plan, preload=True)
    plan = replace(plan, jobs=flags["jobs"] or 1)
    if plan.in_place and (plan.jobs > 1 or plan.preload):
        raise UsageError(
            f"--{'preload' if plan.preload else 'jobs'} needs copies, so it cannot go with --in-place"
        )
    return plan


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise UsageError(f"--shard {text}: expected I/N with I from 1 to N, such as 2/4")
    return int(found[1]), int(found[2])
