"""`monitor eval` and `monitor compare`."""


def evaluate() -> None:
    """Run an app over a dataset, and judge its answers."""
    raise NotImplementedError


def compare() -> None:
    """Compare two evaluations, or two versions of live traffic."""
    raise NotImplementedError
