"""Follows each reply through a run, and compares a faulty run with the healthy one."""
