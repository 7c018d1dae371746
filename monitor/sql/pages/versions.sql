-- The app versions that served most recently.
SELECT
    app_version,
    min(timestamp) AS first_seen,
    max(timestamp) AS last_seen,
    count(*) AS requests,
    count(error) AS errors,
    quantile_cont(execution_time_ms, 0.95) AS p95
FROM requests
WHERE app_version IS NOT NULL
GROUP BY app_version
ORDER BY last_seen DESC, app_version
LIMIT $most
