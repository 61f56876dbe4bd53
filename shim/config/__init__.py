"""Settings, values, and YAML with exact errors."""
