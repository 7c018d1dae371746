-- The verdicts on some requests.
SELECT request_id, metric, outcome, rating, score, rationale, error_message, sample_probability
FROM verdicts
