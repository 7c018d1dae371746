"""The SQL of the views that users query."""
