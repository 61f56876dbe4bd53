"""A scenario: which faults come when."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, Union

from pydantic import Field, PositiveInt, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from shim.config.values import Duration, Model, Names, invalid
from shim.faults.base import Fault
from shim.faults.registry import folded, registry
from shim.offline.script import ScriptedReply


def _forgiving(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, Fault):
        return value
    if isinstance(value, str):
        raise ValueError(f"a fault is a mapping, such as {{fault: {value}}}")
    if isinstance(value, dict) and isinstance(value.get("fault"), str):
        value = {**value, "fault": folded(value["fault"])}
    return validate(value)


if TYPE_CHECKING:
    AnyFault = Fault
else:
    AnyFault = Annotated[Union[*registry().values()], Field(discriminator="fault"), WrapValidator(_forgiving)]


class Phase(Model):
    """A stretch of calls or time. With no bound it runs to the end; with no faults it is healthy."""

    calls: PositiveInt | None = None
    """How many upstream calls it covers, retries included."""
    lasts: Annotated[Duration, Field(gt=0)] | None = None
    """How long it lasts."""
    only: Literal["chat", "embeddings"] | None = None
    """Apply the phase only to this kind of call. Other calls skip it."""
    stage: Annotated[str, Field(min_length=1)] | None = None
    """Under `shim chaos`, apply the phase only to this stage's first call and its retries."""
    faults: tuple[AnyFault, ...] = ()
    """Applied in order to each call."""

    @model_validator(mode="after")
    def _one_bound(self) -> Self:
        if self.calls and self.lasts:
            raise invalid([(("lasts",), self.lasts)], "a phase has calls or lasts, not both")
        return self


class Scenario(Model):
    """How a provider degrades."""

    version: Literal[1] = 1
    """The version of this file format."""
    name: str = ""
    """The name in reports. A file's own name is the default."""
    about: str = ""
    """What it models, in a sentence."""
    sources: Names = ()
    """Where this was seen to happen."""
    seed: int = 0
    """The same seed and the same sequence of requests give the same faults."""
    phases: tuple[Phase, ...] = ()
    """One after another. After a bounded last phase the provider is healthy again."""
    faults: tuple[AnyFault, ...] = ()
    """Faults for every call. Short for a single phase with no end."""
    replies: tuple[ScriptedReply, ...] = ()
    """Scripted answers for the simulator, where it cannot guess what your program accepts."""

    @property
    def timeline(self) -> tuple[Phase, ...]:
        """The phases, however they were written."""
        return self.phases or (Phase(faults=self.faults),)

    @property
    def stages(self) -> list[str]:
        """Those that its phases name."""
        return list(dict.fromkeys(phase.stage for phase in self.phases if phase.stage))

    @model_validator(mode="after")
    def _can_be_played(self) -> Self:
        if not self.model_fields_set & {"phases", "faults", "replies"}:
            raise ValueError("a scenario needs phases or faults")
        if self.phases and self.faults:
            raise invalid(
                [(("faults",), "faults")], "give phases or faults, not both; move these into a phase"
            )
        for number, phase in enumerate(self.phases[:-1], 1):
            if not (phase.calls or phase.lasts):
                raise invalid(
                    [(("phases", n), f"phase {n + 1}") for n in range(number, len(self.phases))],
                    f"never reached, because phase {number} has neither calls nor lasts",
                )
        return self
