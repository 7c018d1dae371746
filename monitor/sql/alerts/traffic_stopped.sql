-- The number of requests. The window must be longer than the usual quiet spells.
-- op: <
-- threshold: 1
-- window: 2h
SELECT count(*) AS requests
FROM evaluated_traces
WHERE date >= ($now - $window)::DATE AND timestamp BETWEEN $now - $window AND $now
