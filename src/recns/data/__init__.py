"""Logs: reading, splitting and simulating them, and collapsing them to sparse matrices."""
