"""Alerts: evaluating rules, keeping their states, and sending notices to channels."""
