-- A fair draw of the requests that failed a metric, each with the number that there are in all.
SELECT request_id, left(rationale, 400) AS rationale, count(*) OVER () AS total
FROM verdicts
WHERE lower(metric) = lower($metric) AND rating = 'no'
ORDER BY hash(request_id)
LIMIT $most
