"""Fuzzes our own parsers with atheris, which is not among the pinned tools. Finds become tests.

usage: python -m tests.fuzz wire|request|yaml|file [libFuzzer's flags]
"""

import io
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["shim"]):
    import shim
    from shim.config.file import read_config
    from shim.errors import UsageError
    from shim.faults import library
    from shim.mitm_addons.flows import read_flows
    from shim.records import inputs
    from shim.records.input_file import InputFile
    from shim.wire.jsonish import as_text, dumps, encode
    from tests.builders import FORMATS, ask, cases, request
    from tests.wire.test_readers import outcome

ASKS = [ask(f, stream, tools=True, wants_json=j) for f in FORMATS for stream in (0, True) for j in (0, 1)]
SCRATCH = Path(tempfile.mkdtemp(prefix="shim-fuzz-"))
CASES = cases().values()


def wire(data):
    asked, split, raw = ASKS[sum(data[:1]) % len(ASKS)], sum(data[1:3]) * len(data) // 510, data[3:]
    whole = outcome(asked, [raw])
    assert whole[1] == raw
    assert outcome(asked, [raw[:split], raw[split:]]) == whole


def asked(data):
    try:
        shim.classify(request(FORMATS[sum(data[:1]) % 4])[0], data[1:], b"{}")
    except ValueError as error:
        assert "is not JSON" in str(error)


def yaml(data):
    (file := SCRATCH / "input.yaml").write_bytes(data)
    for load in (library.load, read_config):
        with suppress(UsageError):
            load(file)


def file(data):
    with suppress(UsageError):
        list(inputs.read(InputFile("input", io.BufferedReader(io.BytesIO(data))), lambda _: None, read_flows))


TARGETS = {
    "wire": (
        wire,
        [bytes([n, 9, 9]) + encode(c["response"]["body"]) for c in CASES for n in (0, 2, 6, 10, 14)],
    ),
    "request": (asked, [bytes([n]) + encode(as_text(c["request"]["body"])) for c in CASES for n in range(4)]),
    "yaml": (yaml, [path.read_bytes() for path in library.FOLDER.glob("*.yaml")]),
    "file": (file, [*map(dumps, CASES), *(p.read_bytes() for p in Path("tests/data/captures").iterdir())]),
}

if __name__ == "__main__":
    target, seeds = TARGETS[sys.argv[1]]
    (corpus := SCRATCH / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={SCRATCH}/", *sys.argv[2:]], target)
    atheris.Fuzz()
