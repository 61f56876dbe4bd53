"""One thing that was seen in a run, as data that every report can show."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

_PROMPT = 40  # characters
_EXCERPT = 96


class CallName(NamedTuple):
    stage: str
    prompt: str  # its start
    number: int  # in its run
    is_healthy: bool = False  # it is the healthy run's, and the run in question did not make it

    def __str__(self) -> str:
        if not self.prompt:
            return self.stage
        start = self.prompt if len(self.prompt) <= _PROMPT else f"{self.prompt[: _PROMPT - 1]}…"
        return f'{self.stage} "{start}"'


@dataclass(frozen=True)
class Evidence:
    """`healthy` and `faulty` are a few records of `place`, as each run left it."""

    text: str
    call: CallName | None = None
    place: str = ""
    healthy: tuple[str, ...] = ()
    faulty: tuple[str, ...] = ()

    @property
    def lines(self) -> list[str]:
        lines = [self.text]
        if self.healthy or self.faulty:
            lines.append(f"  in {self.place}:")
            lines += _side("healthy", self.healthy)
            lines += _side("faulty", self.faulty)
        return lines

    def shown(self, redact: Callable[[str], str]) -> "Evidence":
        """A record is cut only once it is redacted, or half a key could be left in it."""
        healthy = tuple(_excerpt(redact(record)) for record in self.healthy)
        faulty = tuple(_excerpt(redact(record)) for record in self.faulty)
        return replace(self, text=redact(self.text), place=redact(self.place), healthy=healthy, faulty=faulty)


def _side(name: str, records: tuple[str, ...]) -> list[str]:
    lines = [f"  {'':7} | {record}" for record in records or ["(nothing)"]]
    lines[0] = f"  {name:7}{lines[0][9:]}"
    return lines


def _excerpt(record: str) -> str:
    """Both ends: the start says whose it is, and a cut shows at the end."""
    text = " ".join(record.split())
    if len(text) <= _EXCERPT:
        return text
    return f"{text[: _EXCERPT * 2 // 3]} … {text[-(_EXCERPT // 3 - 3) :]}"
