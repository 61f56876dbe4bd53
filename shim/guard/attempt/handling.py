"""The terms on which one attempt runs."""

from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from shim.judge import Kind
from shim.wire.model import Overdue

if TYPE_CHECKING:  # `shim.classify` does without the settings, which are slow to import
    from shim.config.settings import Hold


class Handling(Struct, frozen=True):
    """What the machine needs to know of a policy."""

    hold: "Hold" = "calls"
    stall: float = inf
    observe: bool = False
    forwarded: Sequence[Kind] = ()  # failures that the client is to get whole, so they are not cut short
    keep_text: bool = False
    keep_body: bool = False
    max_bytes: float = inf  # a longer response is relayed unjudged
    first_token: float | None = None  # in place of `stall`, until there is output

    def silence_passed(self, had_output: bool) -> Overdue:
        if self.first_token and not had_output:
            return Overdue("first-token", self.first_token)
        return Overdue("stall", self.stall)


class Deadline(NamedTuple):
    """The end of the whole call, as one of its attempts sees it."""

    at: float
    overdue: Overdue  # what is said of the attempt if it runs that long


NO_DEADLINE = Deadline(inf, Overdue("deadline", inf))
