"""Datasets and evaluation runs."""
