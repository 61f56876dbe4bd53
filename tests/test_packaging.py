import os
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def _is_shipped(files):
    return "__init__.py" in files or any(name.endswith(".html") for name in files)


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    walked = os.walk(ROOT / "shim", followlinks=True)
    folders = [Path(folder).relative_to(ROOT) for folder, _, files in walked if _is_shipped(files)]
    assert sorted(listed) == sorted(".".join(folder.parts) for folder in folders)
