"""A language model as the judge: its prompts, its calls and its budget."""
