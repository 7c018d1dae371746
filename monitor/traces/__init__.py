"""The Trace model and the readers of log and trace formats. Pure: nothing here does I/O."""
