"""`monitor demo`: a made-up app, and the real pipeline run over its logs."""
