"""What we change inside mitmproxy, for want of an option."""

from mitmproxy import ctx
from mitmproxy.proxy import server


def allow_silence(seconds: int) -> None:
    """Keep mitmproxy from closing a connection that has been idle for less than this."""
    if "tcp_timeout" in ctx.options:
        ctx.options.tcp_timeout = max(ctx.options.tcp_timeout, seconds)
        return
    # mitmproxy 11 has no option for it, and its releases differ in the constant's name.
    for name in ("TCP_TIMEOUT", "CONNECTION_TIMEOUT"):
        if hasattr(server, name):
            setattr(server, name, seconds)
