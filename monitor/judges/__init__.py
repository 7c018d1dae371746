"""The judges, which turn traces into assessments. Nothing here stores anything."""
