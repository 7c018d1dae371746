-- The share of requests that failed. It is the low end of a 99.9% interval, so one error on a quiet night is no alarm.
-- op: >
-- threshold: 0.05
-- window: 1h
SELECT
    CASE WHEN count(*) >= 5 THEN wilson_bound(count(error) / count(*), count(*), -3.29) END AS error_rate_at_least,
    count(error) AS errors,
    count(*) AS requests
FROM evaluated_traces
WHERE date >= ($now - $window)::DATE AND timestamp BETWEEN $now - $window AND $now
