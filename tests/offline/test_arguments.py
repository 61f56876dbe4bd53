"""The arguments that a tool gets from the request."""

import json

import pytest

from shim.offline.simulator import Simulator
from tests.faults import rig
from tests.offline.test_simulator import closed, offering

TEXT = {"type": "string"}
WHOLE = {"type": "integer"}
PATH = closed(path=TEXT)


async def call(prompt, tools, **options):
    (made,) = (await rig.answer(Simulator(), offering("openai-chat", tools, prompt=prompt, **options))).calls
    return made.name, json.loads(made.text)


@pytest.mark.parametrize(
    ("prompt", "tool", "schema", "arguments"),
    [
        ("Read docs/notes.txt.", "read", PATH, {"path": "docs/notes.txt"}),
        ("Save a digest of a.md to out.md.", "read", PATH, {"path": "a.md"}),
        ("Save a digest of a.md to out.md.", "write", PATH, {"path": "out.md"}),
        ("Delete the file old.log", "delete", PATH, {"path": "old.log"}),
        ("What is here?", "list_files", PATH, {"path": "."}),
        (
            "<context>\nWorking directory: /srv/app\nSee other.txt\n</context>\nRead notes.txt",
            "read",
            closed(file_path=TEXT | {"description": "An absolute path"}),
            {"file_path": "/srv/app/notes.txt"},
        ),
        ("See https://ferry.test/a?b=1.", "fetch", closed(url=TEXT), {"url": "https://ferry.test/a?b=1"}),
        ("For 2 days, order #417 is late.", "get", closed(order_id=WHOLE), {"order_id": 417}),
        ("Where is ORD-12?", "get", closed(order_id=TEXT), {"order_id": "ORD-12"}),
        ("Add 5 and 5.", "add", closed(a=WHOLE, b=WHOLE), {"a": 5, "b": 5}),
        ("Wait 90 or 7.", "wait", closed(days=WHOLE | {"maximum": 9}), {"days": 7}),
        ("Is it wet in Port Selm?", "weather", closed(city=TEXT), {"city": "Port Selm"}),
        ("Use knots.", "wind", closed(unit={"enum": ["mph", "kph", "knots"]}), {"unit": "knots"}),
        (
            "Read a.txt",
            "read",
            {"properties": {"path": TEXT, "pages": TEXT, "limit": WHOLE}},
            {"path": "a.txt"},
        ),
    ],
)
async def test_what_the_request_names_is_used(prompt, tool, schema, arguments):
    assert await call(prompt, {tool: schema}) == (tool, arguments)


@pytest.mark.parametrize("tool", ["write_file", "edit_file", "delete_file"])
@pytest.mark.parametrize("prompt", ["Write a digest of notes.txt.", "Add a line to notes.txt."])
async def test_a_file_that_is_only_mentioned_is_never_changed(prompt, tool):
    _, arguments = await call(prompt, {tool: PATH})
    assert arguments["path"] != "notes.txt"


async def test_a_command_is_never_taken_from_the_request():
    _, arguments = await call("Run command='make clean'", {"bash": closed(command=TEXT)})
    assert arguments["command"].startswith("echo ")


async def test_a_tool_whose_argument_is_named_is_preferred():
    assert await call("Show a.txt", {"agent": closed(task=TEXT), "view": PATH}) == ("view", {"path": "a.txt"})


async def test_a_tool_that_takes_the_result_gets_its_optional_fields():
    schema = {"properties": {"age": {"const": 3}}}
    assert await call("Go.", {"person": schema}, tool_choice="required") == ("person", {"age": 3})
