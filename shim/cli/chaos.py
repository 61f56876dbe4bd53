"""`shim chaos`."""

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import click
from yarl import URL

from shim.app import Proxy
from shim.chaos.plan import Plan
from shim.chaos.reports import files as reports
from shim.chaos.reports import sarif, terminal
from shim.chaos.reports.terminal import say
from shim.chaos.result import Result
from shim.cli.chaos_options import Known, chaos_settings, known_options, speed_options, with_speed
from shim.cli.destinations import destinations
from shim.cli.explore import FLAGS as EXPLORE_FLAGS
from shim.cli.explore import explore_options, explorer_for
from shim.cli.options import GroupedCommand, expect_call_option, proxy_options, side_call_option
from shim.cli.trial import trial
from shim.config.file import split_route
from shim.config.settings import DEFAULT
from shim.config.values import seconds
from shim.errors import UsageError
from shim.faults import library
from shim.faults.scenario import Scenario
from shim.guard.headers import shown
from shim.text import counted

_WRITERS: dict[str, Callable[[Result], str]] = {
    "json": reports.as_json,
    "junit": reports.as_junit,
    "sarif": sarif.as_sarif,
    "html": lambda result: import_module("shim.chaos.reports.html").html(result),
}
_NOT_HERE = "listen observe scenario intercept toxiproxy-api state log otel stall max-calls".split()
_NOT_HERE += ["webhook", "webhook-format", "alert-on"]
_NOT_REPEATED = {"names", "shield", "compare", "sweep", "from_call", "stage", "record", "journal", *_WRITERS}
_NOT_REPEATED |= {
    "isolate",
    "jobs",
    "preload",
    "no_preload",
    "all",
    "shard",
    "known",
    "update_known",
    *EXPLORE_FLAGS,
}
_GROUPS = {
    "Which runs to make": ["service", "shield", "compare", "stage", "sweep", "from-call"],
    "How a run is judged": ["output", "verify", "side-call", "expect-call", "require"],
    "Known failures": ["known", "update-known"],
    "Reports": ["all", "json", "junit", "sarif", "html", "journal", "record"],
    "Limits of a run": ["timeout", "max-calls"],
    "What a run may touch": ["watch", "allow-host", "isolate", "in-place"],
    "Speed": ["jobs", "no-preload", "preload", "shard"],
    "Searching for failures": ["explore", "seed", "save"],
    "Where calls go": ["replies"],
    "How calls reach shim": ["no-intercept"],
}


class _WithCommand(GroupedCommand):
    """click drops the `--`, which here parts the scenarios from the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = tuple(args[split + 1 :])
        return super().parse_args(ctx, args[:split])


@click.command(cls=_WithCommand, groups=_GROUPS)
@click.argument("names", nargs=-1, metavar="[SCENARIO...] -- CMD...")
@click.option(
    "--output",
    metavar="PATH",
    multiple=True,
    help="A file or folder that CMD must write, at no less than half its healthy size. It is restored"
    " after each run.",
)
@click.option(
    "--verify",
    metavar="CMD",
    help="A shell command that exits 0 if a run's work is intact. It replaces the comparison with the"
    " healthy run.",
)
@click.option(
    "--watch",
    metavar="PATH",
    multiple=True,
    help="Let CMD write here, even outside this folder. It is restored after each run.",
)
@click.option(
    "--allow-host",
    metavar="HOST[:PORT]",
    multiple=True,
    help="Let CMD really send to this host, in every run. '*' allows all hosts.",
)
@click.option(
    "--isolate",
    is_flag=True,
    help="Run in copies of this folder and your home, and refuse writes elsewhere. This is the default.",
)
@click.option(
    "--in-place",
    is_flag=True,
    help="Run in this folder. CMD's writes and its other requests are real, in every run.",
)
@click.option(
    "--service",
    metavar="CMD",
    help="Start this server for each run, and test it with the command after --. Both get a free port,"
    " in $PORT and in place of {port}.",
)
@click.option(
    "--shield",
    is_flag=True,
    help="Put the guard in front of CMD. The options for retries and time limits need this or --compare.",
)
@click.option("--compare", is_flag=True, help="Run each scenario without the guard, and then with it.")
@click.option(
    "--stage",
    metavar="NAME",
    multiple=True,
    help="Start each scenario only at this stage. NAME may be a glob pattern.",
)
@click.option("--sweep", is_flag=True, help="Start each scenario at every call of the healthy run in turn.")
@click.option(
    "--from-call", metavar="N", type=click.IntRange(1), help="Start each scenario at CMD's Nth call."
)
@click.option(
    "--require",
    type=click.Choice(["survived", "polite"]),
    metavar="survived|polite",
    multiple=True,
    help="survived: also fail a run that exits non-zero. polite: also fail one that retries badly, as"
    " by ignoring Retry-After.",
)
@known_options
@click.option(
    "--timeout",
    metavar="DURATION",
    help="End a run as hung after this long. Default 10s plus five times the healthy run's time,"
    " and up to 90s more for a program that backs off between its tries.",
)
@click.option(
    "--stall",
    metavar="DURATION",
    help="Fail an attempt that makes no progress for this long. Default a fifth of --timeout.",
)
@click.option(
    "--max-calls",
    metavar="N",
    help="End a run as runaway after N calls. Default 20 plus ten times the healthy run's. It also"
    " limits the live calls of all runs together (default 100).",
)
@click.option(
    "--replies",
    metavar="FILE",
    multiple=True,
    help="A scenario file whose `replies` give the simulator's answers in every run.",
)
@click.option(
    "--no-intercept", is_flag=True, help="Point only the SDKs' base URLs at shim, and do not set HTTPS_PROXY."
)
@click.option("--all", is_flag=True, help="Also show the table of all runs.")
@click.option("--json", metavar="FILE", help="Write the report as JSON.")
@click.option("--junit", metavar="FILE", help="Write the report as JUnit XML.")
@click.option("--sarif", metavar="FILE", help="Write the findings as SARIF, for code scanning.")
@click.option("--html", metavar="FILE", help="Write the report as an HTML page.")
@explore_options
@speed_options
@side_call_option
@expect_call_option
@proxy_options(*_NOT_HERE)
@click.pass_context
def chaos(ctx: click.Context, /, **flags: Any) -> None:
    """Test whether CMD hides a provider's failures.

    shim runs CMD with a healthy provider, then with the faults of each SCENARIO, and compares the results.
    The provider is an offline simulator, unless you give --replay or --upstream. The exit status is 1 if
    any run fails.

    A SCENARIO is a file, or a name from the library (`shim scenario list`). The default is the whole library.
    A library scenario is played at each stage of CMD: each place in its code that calls a model.
    """
    plan = with_speed(_plan(ctx.meta["command"], flags), flags)
    explorer = explorer_for(flags)
    settings, set_aside = chaos_settings(flags)
    files = {kind: flags[kind] for kind in _WRITERS if flags[kind]}
    for file in files.values():
        _check_writable(file)
        if settings.replay and Path(file).resolve() == Path(settings.replay).resolve():
            raise UsageError(f"a report would overwrite the recording {file}")
    known = Known(flags, [*files.values(), settings.journal, settings.record])
    if flags["update_known"]:
        _check_writable(flags["known"])
    scripts = [*map(library.load, flags["replies"]), *plan.scenarios.values()]
    replies = [reply for script in scripts for reply in script.replies]
    for line in set_aside:
        say(line)
    play = partial(
        trial, settings, plan, replies, terminal.RunCounter(), partial(_announce, plan, flags["explore"])
    )
    if explorer:
        result = explorer.search(play)
    else:
        result = play()
    try:
        result = known.apply(result)
        lines = list(terminal.report(result, flags["all"]))
        if os.environ.get("GITHUB_ACTIONS") == "true":
            lines[-1:-1] = sarif.annotations(result)
        for line in lines:
            click.echo(line, err="-" in files.values())
    finally:  # neither a closed pipe nor a known file that cannot be updated may cost the reports
        for kind, file in files.items():
            _write(file, _WRITERS[kind](result), "w")
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            _write(summary, reports.as_markdown(result), "a")
    if explorer and explorer.killed:
        raise explorer.killed
    sys.exit(1 if result.failures else 0)


def _plan(command: tuple[str, ...], flags: dict[str, Any]) -> Plan:
    if not command:
        raise UsageError("put the command after --, as in: shim chaos -- python pipeline.py")
    if flags["sweep"] and flags["from_call"]:
        raise UsageError("--sweep starts at every call, so it cannot go with --from-call")
    if flags["stage"] and (flags["sweep"] or flags["from_call"]):
        raise UsageError("--stage says where to start, so it cannot go with --sweep or --from-call")
    if flags["isolate"] and flags["in_place"]:
        raise UsageError("--in-place makes no copy, so it cannot go with --isolate")
    try:
        timeout = flags["timeout"] and seconds(flags["timeout"])
        if timeout == 0:
            raise ValueError("expected more than zero")
    except ValueError as error:
        raise UsageError(f"--timeout {flags['timeout']}: {error}") from None
    scenarios = _scenarios(flags["names"] or library.names())
    # Each scenario's replies script every run, so a run that is repeated alone needs the others' too.
    scripted = [name for name, scenario in scenarios.items() if scenario.replies and len(scenarios) > 1]
    return Plan(
        command=command,
        scenarios=scenarios,
        whole_library=not flags["names"],
        shields=(False, True) if flags["compare"] else (flags["shield"],),
        sweep=flags["sweep"],
        from_library=frozenset(name for name in scenarios if library.find(name).parent == library.FOLDER),
        stages=flags["stage"],
        from_call=flags["from_call"],
        outputs=flags["output"],
        watch=flags["watch"],
        in_place=flags["in_place"],
        verify=flags["verify"],
        service=flags["service"],
        timeout=timeout,
        must_survive="survived" in flags["require"],
        must_be_polite="polite" in flags["require"],
        flags=_repeated(flags | {"replies": (*flags["replies"], *scripted)}),
    )


def _scenarios(arguments: list[str]) -> dict[str, Scenario]:
    found: dict[str, Scenario] = {}
    for argument in dict.fromkeys(arguments):
        scenario = library.load(argument)
        taken = any(other.name == scenario.name for other in found.values())
        found[argument] = scenario.model_copy(update={"name": argument}) if taken else scenario
    return found


def _repeated(flags: dict[str, Any]) -> tuple[str, ...]:
    words = []
    for name, given in flags.items():
        if name in _NOT_REPEATED:
            continue
        values = given if isinstance(given, tuple) else [given]
        for value in filter(None, values):
            words.append(f"--{name.replace('_', '-')}")
            if name in ("upstream", "fallback") and "://" in value:
                words.append(_keyless(value))
            elif value is not True:
                words.append(value)
    return tuple(words)


def _keyless(word: str) -> str:
    route, url = split_route(word)
    try:
        url = shown(URL(url))
    except ValueError:
        return word  # refused with the other settings
    if route == DEFAULT:
        return url
    return f"{route}={url}"


def _announce(plan: Plan, explored: int | None, proxy: Proxy, provider: str) -> None:
    for line in destinations(proxy.url, proxy.engine.settings, proxy.routes):
        say(line)
    runs = explored or len(plan.share) * len(plan.shields)
    times = f"up to {counted(runs, 'time')}"
    if plan.sweep:
        times += " for each of its calls"
    elif not explored and any(map(plan.goes_by_stage, plan.share)):
        times += " for each of its stages"
    service = " and its service" if plan.service else ""
    say(f"running `{plan.shown}`{service} against {provider}: healthy, and then with faults {times}")
    if not plan.in_place:
        at_once = f", {plan.jobs} at a time" if plan.jobs > 1 and not plan.fits_jobs else ""
        say(f"each run gets its own copy of this folder and your home{at_once}")
        return
    kept = "no file will be restored"
    if plan.watched:
        kept = f"only {', '.join(map(str, plan.watched))} will be restored"
    say(f"it runs for real, in this folder, with SHIM_CHAOS=1; {kept}")


def _check_writable(file: str) -> None:
    """Before the runs, which can take minutes."""
    target = Path(file).absolute()
    nearest = next(path for path in (target, *target.parents) if path.exists())
    must_be_folder = nearest != target
    usable = nearest.is_dir() == must_be_folder and os.access(nearest, os.W_OK)
    if file != "-" and not usable:
        raise UsageError(f"cannot write to {file}")


def _write(file: str, text: str, mode: str) -> None:
    try:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        with click.open_file(file, mode, encoding="utf-8", errors="backslashreplace") as out:
            out.write(text)
    except OSError as error:
        raise UsageError(f"cannot write to {file}: {error.strerror}") from None
