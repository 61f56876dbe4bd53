"""One client call: its targets, its attempts, the waiting client, the answer and the record."""

from shim.guard.call.course import GuardedCall

__all__ = ["GuardedCall"]
