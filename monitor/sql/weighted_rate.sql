-- The one definition of a rate. Over rows of `verdicts`, weighted_rate(outcome, rating, sample_probability) gives
-- {pass_rate, lower, upper, coverage}.
--
-- Each rating stands for 1 / probability requests. The interval is Wilson's, at 95%, on Kish's effective sample size.
-- Only ratings are in the rate; coverage is the weighted share of the sample that the judge has answered.
CREATE MACRO wilson_bound(rate, n, z) AS
    CASE WHEN n > 0 THEN
        least(1, greatest(0, (rate + z * z / (2 * n) + z * sqrt(rate * (1 - rate) / n + z * z / (4 * n * n))) / (1 + z * z / n)))
    END;

CREATE MACRO rate_of_weights(passed, rated, rated_squares, answered, selected) AS {
    pass_rate: least(1, passed / rated),
    lower: wilson_bound(least(1, passed / rated), rated * rated / rated_squares, -1.959964),
    upper: wilson_bound(least(1, passed / rated), rated * rated / rated_squares, 1.959964),
    coverage: answered / selected
};

CREATE MACRO weighted_rate(outcome, rating, probability) AS rate_of_weights(
    sum(CASE WHEN rating IS NOT NULL THEN (rating = 'yes')::DOUBLE / probability END),
    sum(CASE WHEN rating IS NOT NULL THEN 1 / probability END),
    sum(CASE WHEN rating IS NOT NULL THEN 1 / (probability * probability) END),
    sum((outcome IN ('rated', 'not_applicable'))::DOUBLE / probability),
    sum(1 / probability)
);
