"""What is new in a source, as slices of traces."""
