"""Budgets, pauses, breakers and baselines, in memory or in Redis."""
