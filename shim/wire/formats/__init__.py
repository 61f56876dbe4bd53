"""One file or folder for each wire format. It alone knows its field names, errors, ids and keep-alives."""
