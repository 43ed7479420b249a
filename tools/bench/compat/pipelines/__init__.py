"""One script for each pipeline. They run in build/venv-compat and know nothing of epochfs."""
