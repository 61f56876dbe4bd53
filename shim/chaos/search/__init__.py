"""Generates scenarios, and shrinks those that fail. Only `exploration` does I/O."""
