import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from shim.faults import library

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_demo_and_the_library_work_from_a_wheel(tmp_path):
    """In a folder with a faults.py and a scenarios/ of its own."""
    source, site, project = tmp_path / "source", tmp_path / "site", tmp_path / "project"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests", "build")
    )
    install = "-m pip install --quiet --no-deps --no-index --no-build-isolation --no-compile --target".split()
    subprocess.run([sys.executable, *install, site, source], check=True)
    shutil.rmtree(source)
    (project / "scenarios").mkdir(parents=True)
    (project / "faults.py").write_text("raise SystemExit('the wrong faults')")
    # Without `site`, the editable install is out of reach and the dependencies are not.
    paths = [str(site), sysconfig.get_path("purelib")]
    main = f"import sys; sys.path += {paths}; import shim.cli; shim.cli.main()"
    shim = [sys.executable, "-I", "-S", "-c", main]

    demo, listed = (
        subprocess.run([*shim, *arguments], cwd=project, capture_output=True, text=True)
        for arguments in (["demo"], ["scenario", "list"])
    )

    assert (demo.returncode, demo.stderr) == (0, "")
    bare, shielded = demo.stdout.split("behind the guard")
    assert "silent-failure: exit 0" in bare
    assert "Library opens" not in bare
    assert all(part in shielded for part in ("Library opens", "to the schools.", "survived"))
    assert max(map(len, demo.stdout.splitlines())) <= 80
    assert all(name in listed.stdout for name in library.names())
    assert {"normalize.py", "chaos.py"} <= {path.name for path in (site / "shim/mitm_addons").iterdir()}
    assert list((site / "shim/pages/templates").iterdir())
