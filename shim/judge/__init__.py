"""Signals and verdicts. No I/O and no clock."""

from shim.judge.decide import judge
from shim.judge.verdict import KINDS, Contract, Kind, Signal, Verdict

__all__ = ["KINDS", "Contract", "Kind", "Signal", "Verdict", "judge"]
