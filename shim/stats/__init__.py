"""What a journal says of a period's traffic: counts, percentiles, changes, thresholds and money.

Each record is added once and then dropped, so a journal may be of any length.
"""
