-- The number of requests that wait for the judge and are older than the window.
-- op: >
-- threshold: 1000
-- window: 1h
SELECT count(*) AS waiting
FROM evaluated_traces
WHERE evaluation_status = 'to_process' AND timestamp <= $now - $window
