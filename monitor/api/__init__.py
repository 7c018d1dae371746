"""The functions that users call. `monitor` exports the public ones."""
