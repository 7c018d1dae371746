"""Keeping a table in Delta or in a database equal to a monitor's view."""
