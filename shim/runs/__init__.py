"""`shim serve --control`: chaos runs that a test in any language begins over HTTP."""
