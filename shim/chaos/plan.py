"""What one `shim chaos` was asked to do."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from shim.faults.scenario import Scenario
from shim.records.credentials import in_process
from shim.records.redaction import Redactor

RUN_DIR = "{run_dir}"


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
    jobs: int = 1
    preload: bool = False
    shard: tuple[int, int] = (1, 1)  # which share, of how many

    def goes_by_stage(self, name: str) -> bool:
        """Whether that scenario is started at each stage. Otherwise it plays as written, from a call."""
        return bool(self.stages) or (name in self.from_library and not (self.sweep or self.from_call))

    @property
    def watched(self) -> list[Path]:
        """Outputs are watched too."""
        return [Path(name).expanduser() for name in (*self.watch, *self.outputs) if RUN_DIR not in name]

    @property
    def share(self) -> list[str]:
        """The scenarios of this shard. Sorted, since a shell's order for `*.yaml` depends on its locale."""
        which, count = self.shard
        own = sorted(self.scenarios)[which - 1 :: count]
        return [name for name in self.scenarios if name in own]

    @property
    def shown(self) -> str:
        return shlex.join(map(Redactor(in_process(os.environ, self.command)).text, self.command))
