"""Tells shim of each assertion that fails in a test of pytest or unittest.

An `assert` in the app itself does not count: with that, the app has failed loudly.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    from shim.chaos.startup.shim_call_sites import after, kind_of
else:
    from shim_call_sites import after, kind_of


def _is_test_code(file: str, test_file: str) -> bool:
    name = os.path.basename(file)
    is_named_so = name.startswith(("test_", "conftest.")) or name.endswith("_test.py")
    return is_named_so or os.path.dirname(file).endswith(("/tests", "/test")) or file == test_file


def _note(test: str, test_file: str, error: BaseException) -> None:
    if not (isinstance(error, AssertionError) or type(error).__name__ == "Failed"):  # that is pytest.fail's
        return
    files = []
    traceback = error.__traceback__
    while traceback:
        files.append(traceback.tb_frame.f_code.co_filename)
        traceback = traceback.tb_next
    own = [file for file in files if kind_of(file) == "user"]
    if own and _is_test_code(own[-1], test_file):
        said = str(error).strip().partition("\n")[0]
        with open(os.environ["SHIM_ASSERTIONS"], "a", encoding="utf-8", errors="replace") as notes:
            notes.write(f"{test}\t{said}\n")


def _unittest_failed(_: None, result: Any, test: Any, *details: Any) -> None:
    """The last of `details` is the error, which is None for a subtest that passed."""
    method = getattr(test, test._testMethodName)
    _note(test.id(), method.__code__.co_filename, details[-1][1])


def _pytest_reported(_: object, node: Any, excinfo: Any) -> None:
    if not node.get_closest_marker("xfail"):
        _note(node.nodeid, str(node.path), excinfo.value)


def _began(*_: object) -> None:
    """The file alone says that the command is a suite."""
    with open(os.environ["SHIM_ASSERTIONS"], "a", encoding="utf-8"):
        return


def _watch_pytest(module: ModuleType) -> None:
    after(module.Function, "__init__", lambda *_, **__: _began())
    after(module.Function, "repr_failure", _pytest_reported)


def _watch_unittest(module: ModuleType) -> None:
    after(module.TestResult, "startTest", _began)
    after(module.TestResult, "addFailure", _unittest_failed)
    after(module.TestResult, "addSubTest", _unittest_failed)


PATCHES: dict[str, Callable[[ModuleType], None]] = {
    "unittest.result": _watch_unittest,
    "_pytest.python": _watch_pytest,
}
