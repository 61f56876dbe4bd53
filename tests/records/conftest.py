from pathlib import Path

import pytest
from click.testing import CliRunner

from shim.cli import shim


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs `shim check` in this process, on bytes saved as `f` or on a path: exit status, stdout, stderr."""
    monkeypatch.chdir(tmp_path)

    def check(file, *arguments, input=None):
        if isinstance(file, bytes):
            Path("f").write_bytes(file)
            file = "f"
        done = CliRunner().invoke(shim, ["check", str(file), *arguments], input=input, catch_exceptions=False)
        return done.exit_code, done.stdout, done.stderr

    return check
