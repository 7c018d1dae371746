-- The share of judged requests on which the judge failed or refused. Under 10 judged requests there is no value.
-- op: >
-- threshold: 0.1
-- window: 1d
SELECT CASE WHEN count(*) >= 10 THEN count(*) FILTER (failed) / count(*) END AS share, count(*) AS judged
FROM (
    SELECT bool_or(outcome IN ('error', 'refused')) AS failed
    FROM verdicts
    WHERE outcome != 'waiting' AND date >= ($now - $window)::DATE AND timestamp BETWEEN $now - $window AND $now
    GROUP BY request_id
)
