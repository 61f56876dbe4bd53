"""The log, metrics, traces and alerts."""
