"""Real libraries' data pipelines, on a mount and on local disk."""
