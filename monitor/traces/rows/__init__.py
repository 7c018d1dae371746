"""From one row of a log or table to a Trace."""
