"""The Delta tables, and the views over them."""
