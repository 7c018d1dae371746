"""Single values as logs write them: times, numbers, JSON text and Python reprs."""
