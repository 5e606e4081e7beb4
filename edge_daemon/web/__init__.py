"""The HTTP API and the console: a process of its own, on top of `Client`."""
