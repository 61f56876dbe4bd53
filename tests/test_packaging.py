import os
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    walked = os.walk(ROOT / "shim", followlinks=True)
    folders = [Path(folder).relative_to(ROOT) for folder, _, files in walked if "__init__.py" in files]
    assert sorted(listed) == sorted(".".join(folder.parts) for folder in folders)
