"""Signals that one request and its reply can give."""
