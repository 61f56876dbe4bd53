"""Generates scenarios, and shrinks those that fail. Only `exploration` and `saving` do I/O."""
