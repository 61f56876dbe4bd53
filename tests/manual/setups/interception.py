import shutil

from tests.manual.pages import ROOT


async def prepare(terminal, fixtures):
    shutil.copy(ROOT / "tests/data/captures/mitmproxy.flows", terminal.folder / "saved.flows")
