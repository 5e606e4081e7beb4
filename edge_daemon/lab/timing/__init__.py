"""Timing this machine, for `edge-daemon bench` and for benchmarks/."""
