"""What one `shim chaos` was asked to do."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from shim.faults.scenario import Scenario
from shim.records.credentials import in_process
from shim.records.redaction import Redactor

RUN_DIR = "{run_dir}"


def default_budget(healthy_calls: int) -> int:
    """The calls that a faulty run may make before it is a runaway, unless --max-calls says otherwise."""
    return 20 + 10 * healthy_calls


@dataclass(frozen=True, kw_only=True)
class Plan:
    command: tuple[str, ...]
    scenarios: dict[str, Scenario]  # by the argument that names each
    whole_library: bool = False
    shields: tuple[bool, ...] = (False,)
    from_library: frozenset[str] = frozenset()  # those arguments that name no file
    stages: tuple[str, ...] = ()  # the only ones to start at
    sweep: bool = False
    from_call: int | None = None
    outputs: tuple[str, ...] = ()
    verify: str | None = None
    timeout: float | None = None
    must_survive: bool = False
    must_be_polite: bool = False
    flags: tuple[str, ...] = ()  # what a command that reproduces a run has to repeat
    watch: tuple[str, ...] = ()
    in_place: bool = False
    service: str | None = None  # a shell command, which `command` drives
    jobs: int = 1  # the most runs at once
    fits_jobs: bool = False  # the user chose no number, so fewer are made where more would not do
    preload: bool = False
    preload_asked: bool = False
    shard: tuple[int, int] = (1, 1)  # which share, of how many

    def goes_by_stage(self, name: str) -> bool:
        """Whether that scenario is started at each stage. Otherwise it plays as written, from a call."""
        return bool(self.stages) or (name in self.from_library and not (self.sweep or self.from_call))

    @property
    def watched(self) -> list[Path]:
        """The paths of --watch and of --output, but for those in the folder that each run gets anew."""
        return [Path(name).expanduser() for name in (*self.watch, *self.outputs) if RUN_DIR not in name]

    @property
    def checks_the_next_run(self) -> bool:
        """In place with nothing restored, each run changes the next, so none can be blamed for that."""
        return bool(self.watched) or not self.in_place

    @property
    def share(self) -> list[str]:
        """The scenarios of this shard. Sorted, since a shell's order for `*.yaml` depends on its locale."""
        which, count = self.shard
        own = sorted(self.scenarios)[which - 1 :: count]
        return [name for name in self.scenarios if name in own]

    @property
    def script(self) -> str:
        """The first file in this folder that the service or the command names."""
        words = [*(self.service or "").split(), *self.command]
        files = [os.path.abspath(word) for word in words if os.path.isfile(word)]  # noqa: PTH100, PTH113
        return next((file for file in files if Path(file).is_relative_to(Path.cwd())), "")

    @property
    def shown(self) -> str:
        return shlex.join(map(Redactor(in_process(os.environ, self.command)).text, self.command))
