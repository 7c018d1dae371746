-- US dollars that the app's own model calls cost, as far as its logs say.
-- op: >
-- threshold: 100
-- window: 1d
SELECT CASE WHEN count(*) = 0 THEN 0 ELSE sum(cost_usd) END AS cost_usd, count(*) AS requests
FROM evaluated_traces
WHERE date >= ($now - $window)::DATE AND timestamp BETWEEN $now - $window AND $now
