"""The one error that is the user's to fix."""

import re


class UsageError(ValueError):
    """Unusable arguments or input. The command prints the message and exits with status 2."""


def cannot_listen(address: str, error: OSError, who: str = "") -> UsageError:
    why = re.split(r": |\] ", error.strerror or "")[-1].lower()  # the rest repeats the address
    return UsageError(f"{who} cannot listen on {address}: {why}".lstrip())
