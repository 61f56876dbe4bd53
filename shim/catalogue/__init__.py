"""What shim knows of particular providers and clients. It holds only facts, so any part may read it."""
