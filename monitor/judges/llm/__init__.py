"""A language model as the judge: its prompts, its calls, its budget and its batches."""
