"""Schedule parsing and evaluation. All timestamps in this package are Unix seconds."""
