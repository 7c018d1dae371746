"""Monitoring for gen-AI apps."""
