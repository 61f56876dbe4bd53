"""shim's flags as options of mitmproxy."""

from collections.abc import Sequence

from mitmproxy import ctx
from mitmproxy.addonmanager import Loader

from shim.config.flags import OPTIONS, load_settings
from shim.config.settings import Settings
from shim.mitm_addons import internals

_MITMPROXYS_JOB = ("listen", "intercept", "log", "scenario")
_OURS = {f"shim_{flag}".replace("-", "_"): OPTIONS[flag] for flag in OPTIONS if flag not in _MITMPROXYS_JOB}
NEED_A_NEW_ENGINE = {*_OURS, "scenario", "ssl_verify_upstream_trusted_ca", "mode", "upstream_auth"}


def declare(loader: Loader, chaos: bool) -> None:
    for name, (metavar, help) in _OURS.items():
        if metavar.endswith("…"):
            loader.add_option(name, Sequence[str], [], help)
        elif metavar:
            loader.add_option(name, str, "", help)
        else:
            loader.add_option(name, bool, False, help)
    internals.accept_single_value("shim_upstream")
    if chaos:
        _, help = OPTIONS["scenario"]
        loader.add_option("scenario", str, "", help)


def read(guard: bool, chaos: bool) -> Settings:
    """The settings for the scripts that are loaded. Raises UsageError."""
    flags = {name.removeprefix("shim_"): getattr(ctx.options, name) or None for name in _OURS}
    flags["listen"] = "127.0.0.1:0"
    if not guard:
        flags["observe"] = True
    if chaos:
        flags["scenario"] = ctx.options.scenario or None
    return load_settings(flags, upstream_ca=ctx.options.ssl_verify_upstream_trusted_ca)
