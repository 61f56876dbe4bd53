"""Failures that a team has accepted: their file, and how a result stands against them."""

import os
import shutil
from dataclasses import dataclass, field, replace
from io import StringIO
from pathlib import Path
from typing import Any, Literal

from pydantic import Field
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import ScalarEvent

from shim.chaos.conduct import Conduct
from shim.chaos.result import Result
from shim.chaos.run import Outcome, Run
from shim.config.values import Model, Sought
from shim.config.yaml import load, text_of, unpasted
from shim.config.yaml_guide import folded
from shim.errors import UsageError
from shim.process.folders import locked

_HEADING = "# Failures that `shim chaos --known` accepts. Say why in each `reason`.\n"


class KnownFailure(Model):
    """It covers one run, so that what is accepted bare, or at one stage, hides nothing elsewhere."""

    scenario: Sought = Field(min_length=1)
    stage: Sought | None = None
    outcome: Outcome
    shield: bool = False
    from_call: int = Field(1, ge=1)
    conduct: tuple[Conduct, ...] = ()
    reason: str | None = None

    def is_about(self, run: Run) -> bool:
        if (self.scenario, self.shield) != (run.scenario, run.shield):
            return False
        if self.stage and self.from_call == 1:
            return self.stage == run.stage and (run.is_by_stage or run.from_call == 1)
        return self.from_call == (1 if run.is_first else run.from_call)

    def accepts(self, run: Run) -> bool:
        return self.outcome == run.outcome and {*run.misconduct} <= {*self.conduct}

    def still_holds(self, run: Run) -> bool:
        """Whether to keep it though its run passed, since a CI job with --require may still need it."""
        if run.outcome == "not-exercised":
            return True  # which shows nothing either way
        if self.outcome != run.outcome:
            return False
        return run.outcome != "survived" or any(name in run.conduct for name in self.conduct)

    @property
    def failure(self) -> str:
        return ", ".join([self.outcome, *self.conduct])


class KnownFailures(Model):
    version: Literal[1] = 1
    known: tuple[KnownFailure, ...] | None = None


@dataclass
class FileEdits:
    """What would make the entries agree with a result. Numbers are places in their list."""

    added: list[KnownFailure] = field(default_factory=list)
    changed: dict[int, KnownFailure] = field(default_factory=dict)
    removed: set[int] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.added or self.changed or self.removed)

    def applied(self, entries: list[KnownFailure]) -> list[KnownFailure]:
        kept = [self.changed.get(at, entry) for at, entry in enumerate(entries) if at not in self.removed]
        return kept + self.added


def changes_for(result: Result, entries: list[KnownFailure]) -> FileEdits:
    """Entries about runs that were not made are left alone."""
    changes = FileEdits()
    for run in result.runs:
        own = {at: entry for at, entry in enumerate(entries) if entry.is_about(run)}
        if run.passed:
            if _now_passes(run, list(own.values())):
                changes.removed.update(own)
        elif not own:
            changes.added.append(_entry(run))
        elif run.is_by_stage or not any(entry.accepts(run) for entry in own.values()):
            at = next((at for at, entry in own.items() if entry.outcome == run.outcome), min(own))
            conduct = tuple(sorted({*own[at].conduct, *run.misconduct}))
            now: dict[str, Any] = {"outcome": run.outcome, "conduct": conduct}
            if run.is_by_stage and own[at].from_call == 1:
                now["stage"] = run.stage
            if (entry := own[at].model_copy(update=now)) != own[at]:
                changes.changed[at] = entry
    return changes


def now_passing(result: Result, entries: list[KnownFailure]) -> list[str]:
    """The titles of the known failures that passed."""
    titles = []
    for run in result.runs:
        own = [entry for entry in entries if entry.is_about(run)]
        if run.passed and _now_passes(run, own):
            titles.append(result.title(run))
    return titles


def accepted(run: Run, entries: list[KnownFailure]) -> Run:
    """A known failure passes. Any other says how it differs from what is known."""
    if run.passed:
        return run
    own = [entry for entry in entries if entry.is_about(run)]
    for entry in own:
        if entry.accepts(run):
            return replace(run, passed=True, known=True, reason=" ".join((entry.reason or "").split()))
    if own:
        return run.noting(f"changed: the known failure is {own[0].failure}")
    if any(entry.scenario == run.scenario for entry in entries):
        return run.noting("new: this scenario is known to fail only with another stage, shield or from_call")
    for entry in entries:
        if folded(entry.scenario) == folded(run.scenario):
            return run.noting(f'new: the known failure "{entry.scenario}" must be spelt {run.scenario}')
    return run


def _now_passes(run: Run, own: list[KnownFailure]) -> bool:
    return bool(own) and not any(entry.still_holds(run) for entry in own)


def _entry(run: Run) -> KnownFailure:
    return KnownFailure(
        scenario=run.scenario,
        stage=run.stage if run.is_by_stage else None,
        outcome=run.outcome,
        shield=run.shield,
        from_call=1 if run.is_by_stage else run.from_call,
        conduct=tuple(run.misconduct),
        reason="",
    )


def read(path: Path) -> list[KnownFailure]:
    if all(map(_is_remark, text_of(path).split("\n"))):
        return []
    return list(load(path, KnownFailures).known or ())


def update(path: Path, result: Result) -> FileEdits:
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


def _replace(target: Path, text: str, expected: list[KnownFailure]) -> None:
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


def _edited(text: str, changes: FileEdits) -> str:
    if all(map(_is_remark, text.split("\n"))):
        text = f"{text.rstrip()}\nversion: 1\nknown:\n".lstrip()
    yaml = _yaml()
    document = yaml.load(text)
    key = _spelt(document, "known")
    if not document.get(key):
        document[key] = CommentedSeq()
    items = document[key]
    document.fa.set_block_style()
    items.fa.set_block_style()
    for at, entry in changes.changed.items():
        _set(items[at], "outcome", entry.outcome)
        if entry.stage:
            _set(items[at], "stage", entry.stage)
        if entry.conduct:
            _set(items[at], "conduct", _written(entry)["conduct"])
    items.extend(map(_written, changes.added))
    out = StringIO()
    yaml.dump(document, out)
    return _without(out.getvalue(), changes.removed)


def _spelt(mapping: CommentedMap, name: str) -> str:
    """The key as the file has it, since it is read in any case, and with `-` for `_`."""
    return next((key for key in mapping if str(key).lower().replace("-", "_") == name), name)


def _set(mapping: CommentedMap, name: str, value: object) -> None:
    """A new key goes after the first, since a remark below the last one is about the next entry."""
    key = _spelt(mapping, name)
    if key in mapping:
        mapping[key] = value
    else:
        mapping.insert(1, key, value)


def _without(text: str, removed: set[int]) -> str:
    """By lines: ruamel.yaml would drop the comment above the next entry along with each one."""
    document = _yaml().load(text)
    lines = text.split("\n")
    items = document[_spelt(document, "known")]
    starts = [_dash_line(lines, items.lc.item(at)[0]) for at in range(len(items))]
    edges = [*starts, *(document.lc.key(key)[0] for key in document), len(lines)]
    dropped: set[int] = set()
    for at in removed:
        end = min(edge for edge in edges if edge > starts[at])
        dropped.update(range(starts[at], end))
    dropped -= {number for number, line in enumerate(lines) if _is_remark(line)} - _lines_of_scalars(text)
    return "\n".join(line for number, line in enumerate(lines) if number not in dropped)


def _lines_of_scalars(text: str) -> set[int]:
    """A line of a long reason can be blank, or start with `#`, and is no remark."""
    numbers: set[int] = set()
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, ScalarEvent):
            numbers.update(range(event.start_mark.line, event.end_mark.line + bool(event.end_mark.column)))
    return numbers


def _dash_line(lines: list[str], first_key: int) -> int:
    return next(number for number in range(first_key, -1, -1) if lines[number].lstrip().startswith("-"))


def _written(entry: KnownFailure) -> dict[str, Any]:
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
