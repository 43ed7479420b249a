"""What one sample reads while the loader runs it, and where that lies in its files."""
