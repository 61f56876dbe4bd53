"""Writes the file that `shim scenario new` starts people with."""

from contextlib import suppress
from pathlib import Path

from shim.errors import UsageError
from shim.faults.authoring.reference import SCHEMA_FILE, schema_text

_TEXT = f"""\
# yaml-language-server: $schema=./{SCHEMA_FILE}
#
# Every fault and its fields:  shim scenario faults
# What this file does:         shim scenario show --preview FILE
# Run a pipeline against it:   shim chaos FILE -- python pipeline.py

about: Two replies are cut short and mislabelled, and then some are empty.
seed: 1                          # the same seed and the same requests give the same faults

phases:                          # one after another; a phase without faults is healthy
  - calls: 2                     # upstream calls, retries included; or `lasts: 30s`
    faults:                      # applied in order to each call
      - {{fault: truncate, keep: 40%}}
      - {{fault: finish_reason, to: tool_calls}}

  - faults:                      # no bound, so it runs to the end
      - fault: empty
        chance: 25%
        # when: {{model: "gpt-*", stream: true}}    # also host, path, tool and prompt

# What the simulator says, if your pipeline expects something that only its prompt describes:
# replies:
#   - when: {{prompt: "yes or no"}}
#     text: "yes"
"""


def start(name: str) -> list[Path]:
    """The files written: the scenario, and beside it the schema unless one is there. Neither overwrites."""
    if not name.strip() or name.endswith("/") or Path(name).name in ("", ".."):
        raise UsageError(f"expected a name or a file, such as my-outage, not {name!r}")
    path = Path(name if name.lower().endswith((".yaml", ".yml")) else f"{name}.yaml")
    written = [path]
    try:
        with suppress(FileExistsError):  # a file in the folder's place is reported by the next line
            path.parent.mkdir(parents=True)
        _create(path, _TEXT)
        with suppress(FileExistsError):
            _create(path.with_name(SCHEMA_FILE), schema_text())
            written.append(path.with_name(SCHEMA_FILE))
    except FileExistsError:
        raise UsageError(f"{path} exists already; choose another name") from None
    except OSError as error:
        raise UsageError(f"cannot write {error.filename or path}: {error.strerror}") from None
    return written


def _create(path: Path, text: str) -> None:
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
