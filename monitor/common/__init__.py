"""Plumbing that every layer may use: the clock, the home folder, secrets, storage and databases."""
