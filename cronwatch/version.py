"""The release. `importlib.metadata` would add 30 ms to every start."""

VERSION = "0.2.0"
