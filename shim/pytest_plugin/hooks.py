"""What happens around a test that uses the proxy. Registered only once such a test runs."""

from collections.abc import Generator, Iterator
from typing import Any

import pytest

from shim.catalogue.providers import AWS_TOKEN
from shim.config.values import spell_duration
from shim.errors import UsageError
from shim.pytest_plugin.marker import plan_for
from shim.pytest_plugin.proxy import Server, Shim
from shim.text import counted

_SHIM = pytest.StashKey[Shim]()


def attached(item: pytest.Item, server: Server) -> Iterator[Shim]:
    try:
        shim = Shim(server, plan_for(item))
        with shim._playing(), pytest.MonkeyPatch.context() as patch:
            for name, value in shim.env.items():
                patch.setenv(name, value)
            patch.delenv(AWS_TOKEN, raising=False)  # boto3 would refuse to send it over plain HTTP
            item.stash[_SHIM] = shim
            yield shim
            del item.stash[_SHIM]  # items last for the whole session, and bodies should not
    except UsageError as error:
        raise pytest.fail.Exception(f"shim: {error}", pytrace=False) from None


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Comes after the test's body, and only if that passed."""
    if not (shim := item.stash.get(_SHIM, None)):
        return
    shim._hang_up()
    plan = shim._plan
    calls = shim.calls + shim.embeddings
    if shim._hung:
        pytest.fail(f"shim: {_hung(shim)}", pytrace=False)
    if not plan.has_faults or shim.faults:
        return
    if not calls:
        pytest.fail(
            "shim: no fault fired, because no LLM call came through the proxy. A client that is made before"
            " the test, or given its own URL, needs its base URL set from shim.url",
            pytrace=False,
        )
    why: list[str] = []
    for call in calls:
        for attempt in call.attempts:
            why += attempt.skipped
    message = f"shim: no fault fired in {counted(len(calls), 'call')}"
    if why:
        message += f" ({'; '.join(dict.fromkeys(why))})"
    if plan.must_fire:
        pytest.fail(f"{message}, so nothing was tested", pytrace=False)
    raise pytest.skip.Exception(message, _use_item_location=True)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed and (shim := item.stash.get(_SHIM, None)):
        shim._hang_up()
        text = shim.timeline()
        if shim._hung:
            text += f"\n{_hung(shim)}"
        report.sections.append(("shim calls", text))


def _hung(shim: Shim) -> str:
    return (
        f"a call was still open after {spell_duration(shim._plan.timeout)}, so the proxy cut it off."
        " Give the code a deadline, or raise the marker's timeout"
    )
