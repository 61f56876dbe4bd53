"""The record of a call, redaction, journals and other tools' captures."""
