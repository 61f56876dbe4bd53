"""A chaos result for terminals, machines and browsers."""
