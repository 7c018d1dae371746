"""From traces to assessments. Nothing here stores anything."""
