"""A deterministic simulation of several hosts that run the real client on one real store.

`scenario` turns a seed into jobs, processes and faults. `world` runs them on `kernel`, and records
the ground truth in a `history`, which `oracle` evaluates. Run it with `make simulate`.
"""
