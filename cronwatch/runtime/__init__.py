"""The host process's background work: its threads, the shipper and the backend."""
