"""aiohttp: access, the provider's client, the relay and /_shim/."""
