-- Each version's weighted pass rate on each metric.
SELECT app_version, metric, count(rating) AS rated, unnest(weighted_rate(outcome, rating, sample_probability))
FROM verdicts
WHERE metric != 'overall_assessment'
GROUP BY app_version, metric
ORDER BY metric
