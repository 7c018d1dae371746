-- Whether some requests were judged, and why not.
SELECT request_id, evaluation_status, status_reason
FROM evaluated_traces
