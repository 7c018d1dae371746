"""`monitor preview`."""


def preview() -> None:
    """Show how a source would be read, and what it would cost."""
    raise NotImplementedError
