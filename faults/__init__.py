"""Faults, and the scenarios that say when they come."""
