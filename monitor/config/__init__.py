"""The pydantic models that check the settings of monitors and evaluations."""
