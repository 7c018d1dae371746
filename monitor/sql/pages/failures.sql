-- How many requests failed a metric, a fair draw of them, and the share of all its ratings that are recent.
SELECT
    count(*) FILTER (rating = 'no') AS total,
    arg_min(request_id, hash(request_id), $most) FILTER (rating = 'no') AS drawn,
    avg((timestamp >= $recent)::DOUBLE) AS recent_share
FROM verdicts
WHERE lower(metric) = lower($metric) AND rating IS NOT NULL
