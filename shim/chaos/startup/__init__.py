"""A folder that is put on the command's $PYTHONPATH, so it holds nothing that could shadow an import."""
