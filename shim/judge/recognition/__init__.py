"""Tells which conversation a call belongs to, when no header says so."""
