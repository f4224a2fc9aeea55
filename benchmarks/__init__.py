"""Benchmarks cronwatch against cronwatch-sdk (the peer), on the same inputs and in one run."""
