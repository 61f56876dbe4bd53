"""Names that clients choose, made safe to use as labels."""

import re

_UNSAFE = re.compile(r"[^\w.:/@+#\[\]-]", re.ASCII)


def label(name: str) -> str:
    return _UNSAFE.sub("_", name[:100]) or "none"
