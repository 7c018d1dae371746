-- Why some requests failed a metric.
SELECT request_id, left(rationale, $characters) AS rationale FROM verdicts WHERE lower(metric) = lower($metric)
