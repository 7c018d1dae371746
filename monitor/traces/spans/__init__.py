"""Spans: their model, OTLP, the libraries' conventions, and assembling them into a Trace."""
