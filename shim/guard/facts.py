"""What is known of one call so far. Its record is made from this, and listeners may read it."""

import time
from dataclasses import dataclass, field

from shim.guard.attempt import Attempt
from shim.guard.routes import Target
from shim.guard.upstream import Request
from shim.records.redaction import Redactor


@dataclass(eq=False)
class CallFacts:
    id: str
    asked: Request
    target: Target
    conversation: str
    redactor: Redactor
    attempts: list[Attempt] = field(default_factory=list)
    baseline: tuple[str, int] | None = None  # a call site, and the size that this call taught it
    start: float = field(default_factory=time.monotonic)
    time: float = field(default_factory=time.time)

    def learn_keys(self) -> None:
        self.redactor.learn(str(self.asked.url), self.asked.headers)
        self.redactor.learn_body(self.asked.ask)
