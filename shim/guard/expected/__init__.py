"""Whether the tools that a run must call were really called: `--expect-call`."""
