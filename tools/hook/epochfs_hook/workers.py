"""Watches the fetchers of map-style datasets, in workers and without them."""


def watch() -> None:
    """Starts watching."""
