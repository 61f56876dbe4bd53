"""`--intercept`: mitmproxy inside shim's own process."""
