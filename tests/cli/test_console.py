"""What reaches the stderr of a command that runs a proxy."""

import sys

import pytest

WRITES_BINARY = """
import json, os, urllib.request
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Write the brief."}]}).encode()
print(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read())
with open("index.bin", "wb") as file:
    file.write(bytes(range(1, 256)))
"""


@pytest.mark.slow
async def test_a_binary_result_brings_no_warning_from_the_decoder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, err = await cli("chaos", "outage", "--", sys.executable, "-c", WRITES_BINARY)
    assert status == 0, err
    assert "could not be decoded" not in err
