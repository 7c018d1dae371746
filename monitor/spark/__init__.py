"""Reading and judging on Spark's executors, with the functions that one machine calls."""
