import asyncio
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from shim.config.settings import Settings
from shim.state.memory import State
from shim.telemetry.metrics import Metrics
from shim.telemetry.metrics_page import page
from tests.manual.reference import table

PAIR = {"upstream", "model"}


def metrics():
    scraped = asyncio.run(_scrape()).body.decode()
    return table(["Metric", "Labels", "Meaning"], map(_row, text_string_to_metric_families(scraped)))


async def _scrape():
    """A family shows its labels only once it has a sample."""
    counts = Metrics()
    series = counts.named["a", "b"] = counts.series["a", "b"]
    for counter in series.calls, series.attempts, series.warnings, counts.unjudged:
        counter["any"] = 1
    series.input[False] = 1
    backend = SimpleNamespace(settings=Settings(state="redis://unused"), state=State())
    return await page(counts, backend, unrecorded=0)


def _row(family):
    name = family.name
    if family.type == "counter":
        name += "_total"
    labels = family.samples[0].labels.keys()
    shown = [f"`{label}`" for label in labels if label not in {*PAIR, "le"}]
    if labels >= PAIR:
        shown.insert(0, "†")
    return [f"`{name}`", " ".join(shown), family.documentation]
