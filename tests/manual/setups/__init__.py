"""One module for each page that expects its reader to have some files or servers."""
