import asyncio
import sys

from shim.app import Experiment
from tests.fake import HANG, HEALTHY, Answer


async def test_an_experiment_has_its_own_budget_and_listeners_and_leaves_nothing_behind(fake, proxy, post):
    engine = await proxy(await fake(), max_calls=1)
    assert (await post(engine)).status == 200
    heard = []

    with engine.app.experiment(Experiment(settings=engine.settings, listeners=[heard.append])):
        assert [(await post(engine)).status, (await post(engine)).status] == [200, 429]

    assert (await post(engine)).status == 429
    assert [record.status for record in heard] == [200, 429]
    assert len(engine.records) == 4


async def test_an_open_call_stays_with_the_experiment_that_it_began_in(fake, proxy, post):
    provider = await fake(Answer([HANG]), HEALTHY)
    engine = await proxy(provider)
    first, second = [], []

    with engine.app.experiment(Experiment(settings=engine.settings, listeners=[first.append])):
        hanging = asyncio.ensure_future(post(engine))
        await provider.called()
        with engine.app.experiment(Experiment(settings=engine.settings, listeners=[second.append])):
            await post(engine)
            hanging.cancel()
            assert await engine.settle(20)

    assert [record.kind for record in first] == ["cancelled"]
    assert [record.kind for record in second] == ["ok"]


async def test_an_experiment_writes_only_the_journals_that_it_names(fake, proxy, post, tmp_path):
    journal, recording = tmp_path / "journal.jsonl", tmp_path / "recording.jsonl"
    engine = await proxy(await fake(), journal=journal, record=recording)

    with engine.app.experiment(Experiment(settings=engine.settings.model_copy(update={"record": None}))):
        await post(engine)

    assert (journal.read_text().count("\n"), recording.read_text()) == (1, "")


_PLAIN_START = """
import asyncio, sys
import shim.cli.serve
from shim.app import running
from shim.config.settings import Settings

async def main():
    async with running(Settings(listen="127.0.0.1:0"), live_page=True):
        print(*sys.modules)

asyncio.run(main())
"""


async def test_a_plain_proxy_loads_nothing_that_its_settings_do_not_ask_for():
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", _PLAIN_START, stdout=asyncio.subprocess.PIPE
    )
    loaded = set((await process.communicate())[0].decode().split())
    libraries = {"mitmproxy", "redis", "opentelemetry", "prometheus_client", "jinja2"}
    ours = {
        "shim.faults",
        "shim.offline",
        "shim.toxiproxy",
        "shim.mitm_addons.embedded",
        "shim.records.inputs",
    }
    assert "shim.server.engine" in loaded
    assert not loaded & (libraries | ours)
