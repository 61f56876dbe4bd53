"""The kernel's refusal of a run's writes and connections. It stops accidents, and is no security boundary."""
