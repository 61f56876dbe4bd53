"""Reads the file of known failures, and updates it around what people have written there."""

import os
import shutil
from io import StringIO
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.error import YAMLError

from shim.chaos.known import Changes, Entry, KnownFailures, changes_for
from shim.chaos.result import Result
from shim.config.yaml import load, text_of, unpasted
from shim.errors import UsageError
from shim.process.lock import locked

_HEADING = "# Failures that `shim chaos --known` accepts. Say why in each `reason`.\n"


def read(path: Path) -> list[Entry]:
    if all(map(_is_remark, text_of(path).split("\n"))):
        return []
    return list(load(path, KnownFailures).known or ())


def update(path: Path, result: Result) -> Changes:
    """The file is read afresh, since a person or another shard may have changed it during the runs."""
    target = path.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with locked(target.parent):
            text = _HEADING
            entries = []
            if target.exists():
                text = unpasted(text_of(path))
                entries = read(path)
            changes = changes_for(result, entries)
            if changes or not target.exists():
                _replace(target, _edited(text, changes), changes.applied(entries))
    except OSError as error:
        raise UsageError(f"cannot write to {path}: {error.strerror}") from None
    except (YAMLError, UsageError) as error:
        raise UsageError(f"cannot update {path}, so it is as it was:\n{error}") from None
    return changes


def _replace(target: Path, text: str, expected: list[Entry]) -> None:
    """In one step, and only with a text that reads back as it should."""
    draft = target.with_name(f".{target.name}.new")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if read(draft) != expected:
            raise UsageError("an edit would change other entries too; write it without aliases")
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _edited(text: str, changes: Changes) -> str:
    if all(map(_is_remark, text.split("\n"))):
        text = f"{text.rstrip()}\nversion: 1\nknown:\n".lstrip()
    yaml = _yaml()
    document = yaml.load(text)
    if not document.get("known"):
        document["known"] = CommentedSeq()
    items = document["known"]
    document.fa.set_block_style()
    items.fa.set_block_style()
    for at, entry in changes.changed.items():
        items[at]["outcome"] = entry.outcome
        if entry.conduct:
            items[at]["conduct"] = _written(entry)["conduct"]
    items.extend(map(_written, changes.added))
    out = StringIO()
    yaml.dump(document, out)
    return _without(out.getvalue(), changes.removed)


def _without(text: str, removed: set[int]) -> str:
    """By lines: ruamel.yaml would drop the comment above the next entry along with each one."""
    document = _yaml().load(text)
    lines = text.split("\n")
    items = document["known"]
    starts = [_dash_line(lines, items.lc.item(at)[0]) for at in range(len(items))]
    edges = [*starts, *(document.lc.key(key)[0] for key in document), len(lines)]
    dropped: set[int] = set()
    for at in removed:
        end = min(edge for edge in edges if edge > starts[at])
        dropped.update(range(starts[at], end))
    return "\n".join(line for number, line in enumerate(lines) if number not in dropped or _is_remark(line))


def _dash_line(lines: list[str], first_key: int) -> int:
    return next(number for number in range(first_key, -1, -1) if lines[number].lstrip().startswith("-"))


def _written(entry: Entry) -> dict[str, Any]:
    fields = entry.model_dump(exclude_defaults=True)
    if entry.conduct:
        fields["conduct"] = CommentedSeq(entry.conduct)
        fields["conduct"].fa.set_flow_style()
    return fields


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 4096  # people's lines stay as they broke them
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def _is_remark(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith("#")
