"""The addon that runs inside a stock mitmproxy."""
