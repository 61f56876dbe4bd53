"""The user's files during a run: backed up, compared and put back."""
