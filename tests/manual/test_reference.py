import pytest

from tests.manual.reference import PAGES, current


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_reference_is_current(page):
    assert page.read_text() == current(page), "run `make docs`"
