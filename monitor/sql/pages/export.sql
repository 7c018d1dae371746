-- The matching rows of evaluated_traces, newest first.
SELECT *
FROM evaluated_traces
WHERE request_id IN (SELECT request_id FROM matching)
ORDER BY timestamp DESC, request_id
