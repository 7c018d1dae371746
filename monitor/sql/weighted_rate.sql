-- The one definition of a rate. Over rows of `verdicts`, weighted_rate(outcome, rating, sample_probability) gives
-- {pass_rate, lower, upper, coverage}.
--
-- Each rating stands for 1 / probability requests. Only ratings are in the rate; coverage is the weighted share of
-- the sample that the judge has answered. The interval is Wilson's, at 95%, on the effective sample size.
CREATE MACRO wilson_bound(rate, n, z) AS
    CASE WHEN n > 0 THEN
        least(1, greatest(0, (rate + z * z / (2 * n) + z * sqrt(rate * (1 - rate) / n + z * z / (4 * n * n))) / (1 + z * z / n)))
    END;

-- The size of a uniform sample that would be as exact; with equal weights, the number of ratings. One more pass and
-- one more failure, each of the typical weight, keep a few lightly weighted failures from looking like certainty.
CREATE MACRO effective_size(passed, failed, passed_squares, failed_squares, typical) AS
    (passed + failed) * (passed + failed + 2 * typical) / (
        (passed_squares + typical * typical) * (failed + typical) / (passed + typical)
        + (failed_squares + typical * typical) * (passed + typical) / (failed + typical)
    );

-- A lambda names the size, so that the query holds its expression once.
CREATE MACRO rate_of_weights(passed, failed, passed_squares, failed_squares, coverage) AS list_transform(
    [{
        rate: passed / nullif(passed + failed, 0),
        n: effective_size(passed, failed, passed_squares, failed_squares, (passed_squares + failed_squares) / nullif(passed + failed, 0)),
        coverage: coverage
    }],
    lambda sums: {
        pass_rate: sums.rate,
        lower: wilson_bound(sums.rate, sums.n, -1.959964),
        upper: wilson_bound(sums.rate, sums.n, 1.959964),
        coverage: sums.coverage
    }
)[1];

CREATE MACRO weighted_rate(outcome, rating, probability) AS rate_of_weights(
    sum((rating = 'yes')::DOUBLE / probability),
    sum((rating = 'no')::DOUBLE / probability),
    sum((rating = 'yes')::DOUBLE / (probability * probability)),
    sum((rating = 'no')::DOUBLE / (probability * probability)),
    sum((outcome IN ('rated', 'not_applicable'))::DOUBLE / probability) / sum(1 / probability)
);
