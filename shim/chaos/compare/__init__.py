"""Compares what a faulty run left with what healthy runs leave. `comparison.py` has the theory."""
