"""shim's own process: its signals, limits, standard streams and folders."""
