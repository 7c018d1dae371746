"""Datasets, evaluations of an app on them, and comparisons of two versions."""
