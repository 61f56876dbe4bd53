import shutil

from tests.manual.pages import ROOT


async def prepare(terminal, fixtures):
    shutil.copy(ROOT / "tests/data/v1/journal.jsonl", terminal.folder / "calls.jsonl")
