-- Volume, errors, latency, tokens and cost for each bar, and for the whole window (where bar is NULL).
SELECT
    epoch_us(timestamp) // $step_us AS bar,
    count(*) AS requests,
    count(error) AS errors,
    quantile_cont(execution_time_ms, [0.5, 0.95, 0.99]) AS latency,
    sum(input_tokens)::DOUBLE AS input_tokens,
    sum(output_tokens)::DOUBLE AS output_tokens,
    sum(coalesce(input_tokens::DOUBLE + output_tokens, input_tokens, output_tokens)) AS tokens,
    sum(cost_usd) AS cost_usd,
    count(cost_usd) AS priced
FROM requests
GROUP BY ROLLUP (bar)
