"""A map that forgets its oldest entry, so that no traffic can make it grow without end."""

from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar

_K = TypeVar("_K")
_V = TypeVar("_V")


class BoundedMap(OrderedDict[_K, _V]):
    """Write with `put`. To read an entry does not renew it."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self.room = room

    def put(self, key: _K, value: _V) -> tuple[_K, _V] | None:
        """Make it the newest entry. Gives the one that had to go, if any."""
        self[key] = value
        self.move_to_end(key)
        if len(self) > self.room:
            return self.popitem(last=False)
        return None

    def renewed(self, key: _K, first: Callable[[], _V]) -> _V:
        """The key's value, which becomes the newest. `first` makes one for a new key."""
        if key in self:
            self.move_to_end(key)
            return self[key]
        value = first()
        self.put(key, value)
        return value
