"""Providers that need no network: the simulator and replay."""
