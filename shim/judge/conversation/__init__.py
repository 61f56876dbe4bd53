"""Signals that come from watching requests follow one another."""
