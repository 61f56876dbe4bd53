"""The live page and the report."""
