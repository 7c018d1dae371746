"""The steps of a refresh."""
