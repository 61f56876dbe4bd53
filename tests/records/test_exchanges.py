"""`shim check` on exchange files."""

import codecs
import gzip
import json
import tracemalloc
from pathlib import Path

import pytest

from shim.mitm_addons.flows import read_flows
from shim.records import input_file as source
from shim.records.inputs import exchanges
from tests import builders


def line(id, status=200, **reply):
    path, body = builders.request("openai-chat")
    response = {"status": status, "body": builders.body(builders.ask("openai-chat"), **reply).decode()}
    exchange = {"id": id, "request": {"url": f"https://host{path}", "body": body}, "response": response}
    return json.dumps(exchange, ensure_ascii=False).encode() + b"\n"


GOOD, EMPTY = line("grüße", text=builders.PROSE), line("blank", text="")
HONEST = line("long", text=builders.PROSE, ending="length")
OTHER = b'{"request": {"url": "https://host/v1/models"}, "response": {"body": "{}"}}\n'


def kinds(out):
    return [(row["id"], row["kind"]) for row in map(json.loads, out.splitlines())]


def test_the_table_and_the_totals(check):
    assert check(GOOD + EMPTY + OTHER) == (
        1,
        "ID                            VERDICT               EVIDENCE\n"
        "blank                         empty, silent         no text and no call; the provider said stop\n"
        "\n"
        "2 exchanges: 1 ok, 1 empty\n"
        "1 silent failure, 1 skipped (not LLM calls)\n",
        "",
    )
    assert check(GOOD) == (0, "1 exchange: 1 ok\n0 silent failures\n", "")
    assert "grüße" in check(GOOD, "--all")[1]


def test_json_has_only_data_on_stdout(check):
    status, out, err = check("-", "--json", input=EMPTY)
    row = json.loads(out)
    assert [*row] == ["id", "kind", "silent", "claimed", "signals"]
    assert (status, row["kind"], row["silent"], row["claimed"]) == (1, "empty", True, "stop")
    assert err.startswith("1 exchange: 1 empty")


@pytest.mark.parametrize(
    ("data", "arguments", "status"),
    [
        (HONEST, [], 0),
        (GOOD, ["--min-chars", "5000"], 1),
        (GOOD + b"{\n", [], 2),
        (EMPTY + b"{\n", [], 1),
        (GOOD, ["missing"], 2),
    ],
    ids=["honest", "contract", "bad line", "silent wins", "missing file"],
)
def test_exit_status(check, data, arguments, status):
    assert check(data, *arguments)[0] == status


def test_a_bad_line_is_reported_by_number_and_the_rest_is_judged(check):
    bad = [b'{"request": sk-secret\n', b"\n", b"[]\n", b'{"request": {}}\n', b"[" * 100_000 + b"\n"]
    bad += [line("x", 20, text="a"), b'{"version": 2}\n', GOOD.replace(b'"body": "', b'"lost": "')]
    status, out, err = check(GOOD + b"".join(bad) + HONEST, "--json")
    assert (status, kinds(out)) == (2, [("grüße", "ok"), ("long", "truncated")])
    assert err.splitlines() == [
        "shim: f:2: not JSON: expecting value at column 13",
        "shim: f:4: expected object, got array",
        "shim: f:5: missing required field url at request",
        "shim: f:6: the JSON is nested too deeply",
        "shim: f:7: 20 is not an HTTP status",
        "shim: f:8: format version 2 is newer than this shim reads (1); upgrade shim",
        "shim: grüße: not judged: the response's body was not saved",
        "2 exchanges: 1 ok, 1 truncated",
        "0 silent failures, 7 unusable (see above)",
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "f holds no exchanges"),
        (b"a,b\n" * 5000, "f:1: not JSON: expecting value at column 1; no other line is usable either"),
        (OTHER, "f holds no chat call in a format that shim reads"),
        (
            (GOOD + EMPTY).replace(b"\n", b"\r"),
            "f:1: the lines end in CR alone; save the file with LF or CRLF",
        ),
        (gzip.compress(GOOD)[:40], "f:1: the gzip data is cut short or damaged"),
        (gzip.compress(b" " * (20 << 20)), "f expands over 500 times; gunzip it if you trust it"),
    ],
    ids=["empty", "csv", "no llm call", "cr", "cut gzip", "bomb"],
)
def test_an_unusable_file_gets_one_message(check, data, message):
    assert check(data) == (2, "", f"shim: {message}\n")


BOTH = GOOD + EMPTY
SAME = {
    "bom": codecs.BOM_UTF8 + BOTH,
    "files with boms, joined": codecs.BOM_UTF8 + GOOD + codecs.BOM_UTF8 + EMPTY,
    "utf-16": BOTH.decode().replace("\n", "\r\n").encode("utf-16"),
    "blank lines and no last newline": b"\n" + GOOD + b" \r\n" + EMPTY.strip(),
    "gzip": gzip.compress(BOTH),
    "gzip files, joined": gzip.compress(GOOD) + gzip.compress(EMPTY),
    "gzipped utf-16": gzip.compress(BOTH.decode().encode("utf-16")),
    "an indented array": json.dumps([json.loads(GOOD), json.loads(EMPTY)], indent=2).encode(),
    "unknown keys": BOTH.replace(b'{"id": "blank"', b'{"note": [1], "id": "blank"'),
    "status as text": BOTH.replace(b'"status": 200', b'"status": "200"'),
}


@pytest.mark.parametrize("form", SAME)
def test_files_as_people_save_them(check, form):
    assert kinds(check(SAME[form], "--json")[1]) == [("grüße", "ok"), ("blank", "empty")]


def test_an_id_cannot_steer_the_terminal(check):
    assert "\nclear\\x1b[2J " in check(line("clear\x1b[2J", text=""))[1]


def test_a_line_over_the_limit_is_left_out(check, monkeypatch):
    monkeypatch.setattr(source, "MAX_LINE", 100_000)
    status, out, err = check(GOOD + line("huge", text="word " * 60_000) + HONEST, "--json")
    assert (status, kinds(out)) == (2, [("grüße", "ok"), ("long", "truncated")])
    assert err.startswith("shim: f:2: the line is over")


def test_a_long_file_is_read_in_flat_memory(tmp_path):
    path = Path(tmp_path / "f")
    path.write_bytes(line("a", text=builders.PROSE * 100) * 500)
    tracemalloc.start()
    try:
        count = sum(1 for _ in exchanges(path, read_flows=read_flows))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 500 and peak < path.stat().st_size / 10
