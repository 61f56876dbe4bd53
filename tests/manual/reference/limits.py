from shim.chaos import command, documents, schedule
from shim.chaos.workspace import layout
from shim.cli import chaos_options
from shim.config import yaml
from shim.guard import driver
from shim.records import captures, input_file
from shim.runs import api
from shim.server import asks, client, provider
from shim.state import memory
from shim.stats import traffic
from shim.telemetry import metrics
from shim.wire import compression
from shim.wire.framing import base as framing
from tests.manual.reference import table


def limits():
    rows = [
        ["An LLM request", _size(asks.MAX_BODY), "HTTP 413"],
        ["A compressed request, decompressed", _size(compression.MAX_DECOMPRESSED), "HTTP 413"],
        ["A header line", _size(provider.MAX_HEADER), "HTTP 400"],
        [
            "One event of a stream, or a response that is not streamed",
            _size(framing.MAX_FRAME),
            "relayed unjudged",
        ],
        ["A response in all", _size(driver.MAX_JUDGED), "relayed unjudged"],
        [
            "An intercepted response that is not streamed",
            _size(client.MAX_COLLECTED),
            "the connection closes",
        ],
        ["Counters of budgets and breakers", f"{memory.MAX_KEYS:,}", "the least used is forgotten"],
        ["Pairs of upstream and model in metrics", metrics.MAX_PAIRS, "counted as `other`"],
        ["Pairs of upstream and model in `shim stats`", f"{traffic.MAX_PAIRS:,}", "counted as `other`"],
        [
            "A scenario or `shim.yaml`",
            f"{_size(yaml.MAX_BYTES)}, {yaml.MAX_NODES:,} values, {yaml.MAX_DEPTH} levels",
            "refused",
        ],
        ["A line of an exchange file", _size(input_file.MAX_LINE), "refused"],
        ["A HAR file or other JSON document", _size(input_file.MAX_DOCUMENT), "refused"],
        ["A YAML cassette", _size(captures.MAX_CASSETTE), "refused"],
        ["A gzipped file's expansion", f"{input_file.MAX_RATIO} times", "refused"],
        [
            "Stages at which chaos starts the library's scenarios",
            schedule.MOST_STAGES,
            "the report names the rest; play them with `--stage`",
        ],
        [
            "A file that a chaos run wrote, unpacked",
            _size(documents.LARGEST),
            "chaos asks for `--verify`."
            " If the file is binary, hidden or outside the working folder, it is only listed",
        ],
        ["What a chaos run printed", _size(command.MOST_STDOUT), "chaos asks for `--verify`"],
        ["`--jobs`", chaos_options.MAX_JOBS, "refused"],
        [
            "A chaos run's copy of the working folder",
            _room(layout.OF_THE_FOLDER),
            "the largest parts are linked, not copied",
        ],
        ["A chaos run's copy of the home, and of each XDG folder", _room(layout.OF_THE_HOME), "the same"],
        [
            "Runs of `shim serve --control`",
            f"{api.MAX_RUNS} open, {api.MAX_REQUESTS:,} requests each, {_size(api.MAX_HELD)} in all",
            "HTTP 429",
        ],
        ["The age of such a run", f"{api.MAX_AGE / 60:.0f} minutes", "it ends"],
    ]
    return table(["What", "Limit", "What happens beyond it"], rows)


def _room(size):
    return f"{_size(size.bytes)}, {size.entries:,} entries"


def _size(count):
    if count >= 1 << 20:
        return f"{count >> 20} MiB"
    return f"{count >> 10} KiB"
