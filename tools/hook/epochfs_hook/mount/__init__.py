"""Finds the mounts, and talks to them."""
