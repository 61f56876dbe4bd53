"""What the command's own Python or Node runs as it starts. It uses their standard libraries alone."""
