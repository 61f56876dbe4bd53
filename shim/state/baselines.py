"""The usual reply sizes of each call site: kept in the State, and brought back from the journal."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

from shim.bounded import BoundedMap
from shim.conversation.sizes import KEEP, SITES
from shim.errors import UsageError
from shim.records.input_file import InputFile
from shim.state.memory import State

# Only a journal's end is read, so that the proxy starts at once however large it has grown.
_TAIL = 32 << 20
_GZIP_TAIL = 4 << 20
_MEMBER = b"\x1f\x8b\x08\x00"
_SAMPLE = re.compile(rb'"baseline":\["([0-9a-f]{16})",(\d{1,15})\]\}\s*$')


class Baselines:
    def __init__(self, state: State, journals: Iterable[Path] = (), lasting: bool = True) -> None:
        self.lasting: Final = lasting  # whether later runs may learn from this one
        self._state = state
        self._restored: BoundedMap[str, deque[int]] = BoundedMap(SITES)
        self._restore(journals)

    def _restore(self, journals: Iterable[Path]) -> None:
        """From the first of these files that has any. A journal and a recording hold the same calls."""
        for path in journals:
            with suppress(OSError, UsageError):
                for site, sample in _samples(path):
                    self._restored.renewed(site, lambda: deque(maxlen=KEEP)).append(sample)
            if self._restored:
                break

    async def recent(self, site: str) -> list[int]:
        recent = await self._state.recent(f"sizes:{site}")
        # A shared State may know the site already, and then has these samples too.
        if self._restored and (restored := self._restored.pop(site, None)) and not recent:
            recent = [*restored]
            for sample in recent:
                await self.learn(site, sample)
        return recent

    async def learn(self, site: str, sample: int) -> None:
        await self._state.remember(f"sizes:{site}", sample, KEEP)


def _samples(path: Path) -> Iterator[tuple[str, int]]:
    if not path.is_file():
        return
    with path.open("rb") as file:
        zipped = file.read(2) == _MEMBER[:2]
        size = file.seek(0, os.SEEK_END)
        tail = _GZIP_TAIL if zipped else _TAIL
        start = file.seek(max(0, size - tail))
        if zipped and start:
            file.seek(start + max(0, file.read().find(_MEMBER)))
        for _, line, _ in InputFile(str(path), file).lines():
            if line and (found := _SAMPLE.search(line[-64:])):
                yield found[1].decode(), int(found[2])
