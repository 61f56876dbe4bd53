"""The scenarios that ship."""

import re
from itertools import product

import pytest

from shim.errors import UsageError
from shim.faults import library
from shim.faults.registry import groups
from tests.builders import FORMATS, cases
from tests.faults import rig

# These act on a stream or a tool call. The context scenarios have tests of their own.
SPECIAL = {"broken-streams", "lost-tool-calls", "bad-tool-calls"}
CONTEXT = {"compressor-runaway", "retrieval-loop", "lost-field"}


@pytest.mark.parametrize("name", library.names())
def test_each_says_what_it_models(name):
    scenario = library.load(name)
    assert scenario.name == name and re.fullmatch(r"[A-Z].{20,}\.", scenario.about)
    assert name in CONTEXT or {*scenario.sources} <= {case["source"] for case in cases("reported").values()}


@pytest.mark.parametrize("name", sorted({*library.names()} - CONTEXT - {"bad-embeddings", "missing-items"}))
def test_each_phase_fires_in_every_format(name):
    for phase, format in product(library.load(name).timeline, FORMATS):
        needs = [{"stream": True, "tools": True}] if name in SPECIAL else [{}, {"stream": True}]
        for options in needs if phase.faults else ():
            assert rig.played(*phase.faults, format=format, **options).injected.fired, (
                phase,
                format,
                options,
            )


@pytest.mark.parametrize("name", library.names())
def test_none_waits_for_a_second_call(name):
    assert any(fault.chance == 1 for fault in library.load(name).timeline[0].faults)


def test_together_they_cover_every_family():
    used = {
        f.fault for name in library.names() for phase in library.load(name).timeline for f in phase.faults
    }
    assert [title for title, group in groups().items() if not used & group.keys()] == []


def test_names_are_forgiving_and_a_file_is_named_after_itself(tmp_path):
    assert library.load("Bad_Morning").name == "bad-morning"
    (tmp_path / "mine.yml").write_text("faults: [{fault: empty}]")
    assert library.load(str(tmp_path / "mine.yml")).name == "mine"
    with pytest.raises(UsageError, match="did you mean bad-morning"):
        library.load("bad-mornin")
