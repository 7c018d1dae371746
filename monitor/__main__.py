import sys

from monitor import _import

try:
    cli = _import("cli", "The monitor command")
except ImportError as error:
    sys.exit(f"Error: {error}")
cli.main()
