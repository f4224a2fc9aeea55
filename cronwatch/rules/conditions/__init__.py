"""One module for each condition that opens an incident."""
