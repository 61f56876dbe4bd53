"""The guard, for stock mitmproxy: `mitmdump -s normalize.py`."""

from shim.mitm_addons.stock.addon import Addon

addons = [Addon("guard")]
