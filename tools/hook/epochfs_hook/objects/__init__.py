"""Looks into the script's objects and tables without running their code."""
