-- Weighted pass rates by hour, monitor and metric.
CREATE VIEW pass_rates AS
SELECT hour, endpoint_name, metric, unnest(rate), rated, passed, failed, not_applicable, refused, errors, waiting
FROM (
    SELECT
        to_timestamp(epoch_us(timestamp) // 3600000000 * 3600) AS hour,
        endpoint_name,
        metric,
        weighted_rate(outcome, rating, sample_probability) AS rate,
        count(rating) AS rated,
        count(*) FILTER (rating = 'yes') AS passed,
        count(*) FILTER (rating = 'no') AS failed,
        count(*) FILTER (outcome = 'not_applicable') AS not_applicable,
        count(*) FILTER (outcome = 'refused') AS refused,
        count(*) FILTER (outcome = 'error') AS errors,
        count(*) FILTER (outcome = 'waiting') AS waiting
    FROM verdicts
    GROUP BY 1, 2, 3
);
