"""A scenario's faults, for stock mitmproxy: `mitmdump -s chaos.py --set scenario=bad-morning`."""

from shim.mitm_addons.stock.addon import Addon

addons = [Addon("chaos")]
