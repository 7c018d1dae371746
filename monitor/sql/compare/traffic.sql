-- Each version's share of failed requests, and what the others took.
CREATE MACRO spread(amount) AS {count: count(amount), mean: avg(amount), deviation: stddev_samp(amount)};

SELECT
    app_version,
    count(*) AS requests,
    weighted_rate('rated', if(error IS NULL, 'no', 'yes'), 1) AS errors,
    spread(if(error IS NULL, execution_time_ms::DOUBLE, NULL)) AS latency,
    spread(if(error IS NULL, list_sum([input_tokens::DOUBLE, output_tokens::DOUBLE]), NULL)) AS tokens,
    spread(if(error IS NULL, cost_usd, NULL)) AS cost
FROM requests
GROUP BY app_version
