"""Operating system interfaces."""
