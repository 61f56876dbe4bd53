"""`--preload`: a Python command imports its packages once, and each run is a fork of that process."""
