"""Everything that is not a request or an assessment: monitors, runs, leases, cursors, spend and alert state."""
