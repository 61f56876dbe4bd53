"""Runs a command against degraded providers, and says whether it lied."""
