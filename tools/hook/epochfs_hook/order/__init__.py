"""In which order a loader will read, and how far ahead to plan it."""
