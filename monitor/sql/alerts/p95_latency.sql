-- The 95th percentile of latency in milliseconds. Under 20 requests it would be one outlier, so there is no value.
-- op: >
-- threshold: 10000
-- window: 1h
SELECT
    CASE WHEN count(execution_time_ms) >= 20 THEN quantile_disc(execution_time_ms, 0.95) END AS p95_ms,
    count(execution_time_ms) AS requests
FROM evaluated_traces
WHERE date >= ($now - $window)::DATE AND timestamp BETWEEN $now - $window AND $now
