"""Reads a crontab, names its entries and declares them as jobs."""
