"""What points a particular client at the proxy: its variables, its files and its credentials."""
