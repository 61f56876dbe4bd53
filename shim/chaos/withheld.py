"""What a run was kept from doing to the machine or the world, and the flags that would allow it."""

import shlex
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from shim.chaos.workspace.tree import home_folder
from shim.server.outside import KeptBack
from shim.text import counted

_NAMED = 3


@dataclass(frozen=True)
class Withheld:
    kept_back: list[KeptBack] = field(default_factory=list)
    writes: list[Path] = field(default_factory=list)
    connections: list[str] = field(default_factory=list)  # as --allow-host takes them
    distrusting: list[str] = field(default_factory=list)  # hosts whose clients rejected our certificate
    unreachable: list[str] = field(default_factory=list)  # why a read that was sent on got no answer

    @property
    def kept_back_lines(self) -> list[str]:
        counts = Counter((each.method, each.host) for each in self.kept_back)
        return [f"kept back {counted(n, method)} to {host}" for (method, host), n in counts.items()]

    @property
    def refused_lines(self) -> list[str]:
        """Unlike a request that was kept back, each of these met an error that a real run would not."""
        lines = [f"refused a write to {path}" for path in self.writes[:_NAMED]]
        if len(self.writes) > _NAMED:
            lines.append(f"refused {counted(len(self.writes) - _NAMED, 'more write')}")
        lines += [f"refused a connection to {destination}" for destination in self.connections]
        lines += [f"the client of {host} did not trust shim's certificate" for host in self.distrusting]
        return lines

    @property
    def lines(self) -> list[str]:
        return [*self.kept_back_lines, *self.refused_lines]

    @property
    def refusals(self) -> "Withheld":
        return Withheld([], self.writes, self.connections, self.distrusting)

    def beyond(self, usual: "Withheld") -> "Withheld":
        """Less what another run met too. A temporary file has a new name in each run."""
        requests = {(each.method, each.host) for each in usual.kept_back}
        places = set(map(_to_watch, usual.writes))
        return Withheld(
            [each for each in self.kept_back if (each.method, each.host) not in requests],
            [path for path in self.writes if _to_watch(path) not in places],
            [each for each in self.connections if each not in usual.connections],
            [each for each in self.distrusting if each not in usual.distrusting],
        )

    @property
    def flags(self) -> str:
        words = []
        for path in list(dict.fromkeys(map(_to_watch, self.writes)))[:_NAMED]:
            words += ["--watch", str(path)]
        for host in dict.fromkeys([*self.connections, *self.distrusting, *(k.host for k in self.kept_back)]):
            words += ["--allow-host", host]
        return shlex.join(words)

    @property
    def advice(self) -> str:
        if not self.flags:
            return ""
        sentences = [f"If it needs that, add: {self.flags}"]
        if self.writes:
            sentences.append("A watched path is written for real, and restored after each run.")
        if self.connections or self.distrusting or self.kept_back:
            sentences.append("An allowed host gets every run's made-up text, so use a test one.")
        return "\n".join(sentences)


def _to_watch(path: Path) -> Path:
    """A new file may get another name in the next run, so its folder is named, if that is its own."""
    folder = path.parent
    home = home_folder()
    holds_much = Path.cwd().is_relative_to(folder) or (home and home.is_relative_to(folder))
    if path.exists() or holds_much or folder in (Path("/tmp"), Path("/var/tmp"), Path(tempfile.gettempdir())):
        return path
    return folder
