"""Rules from an index to a path or a row, fitted to examples. Nothing here does any I/O."""
