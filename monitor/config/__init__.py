"""Models of everything that a user writes."""
