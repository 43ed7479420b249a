"""Servers, a simulated link and guarded mounts on loopback, for the tests, demo and benchmark."""
