"""Toxiproxy's HTTP API over the proxy's routes."""
