"""A judge that runs on this machine: word overlap, sentence embeddings and small fitted heads."""
