-- Each metric's rate and counts: for each bar, for each app version, and for the whole window.
SELECT * EXCLUDE (rate), unnest(rate)
FROM (
    SELECT
        metric,
        epoch_us(timestamp) // $step_us AS bar,
        app_version,
        grouping(app_version) = 0 AS of_version,
        weighted_rate(outcome, rating, sample_probability) AS rate,
        count(*) FILTER (rating = 'yes') AS yes,
        count(*) FILTER (rating = 'no') AS no,
        count(*) FILTER (outcome = 'refused') AS refused,
        count(*) FILTER (outcome = 'error') AS error,
        count(*) FILTER (outcome = 'waiting') AS waiting,
        count(*) FILTER (outcome = 'not_applicable') AS not_applicable
    FROM verdicts
    GROUP BY GROUPING SETS ((metric, bar), (metric, app_version), (metric))
)
