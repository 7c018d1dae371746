"""What `monitor serve` answers over HTTP."""
