import sys
import threading

import pytest


@pytest.mark.chaos
def test_a_bare_marker_of_the_projects_own():
    ours = {name for name in sys.modules if name.split(".")[0] == "shim"}
    assert ours == {"shim", "shim.pytest_plugin"}
    assert not sys.modules.keys() & {"aiohttp", "pydantic", "msgspec"}
    assert threading.active_count() == 1


@pytest.mark.parametrize("shim", ["a wedge"])
def test_a_parameter_of_the_same_name(shim):
    assert shim == "a wedge"
