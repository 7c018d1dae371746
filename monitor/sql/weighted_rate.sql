-- The one definition of a rate. Over rows of `verdicts`, weighted_rate(outcome, rating, sample_probability) gives
-- {pass_rate, lower, upper, coverage}.
--
-- Each rating stands for 1 / probability requests. Only ratings are in the rate; coverage is the weighted share of
-- the sample that the judge has answered. The interval is Wilson's, at 95%, on the effective sample size.
-- The rows that the judge refused or failed on may be the worst ones, so its low end counts them as failures, and its
-- high end as passes.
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
CREATE MACRO bound_of_weights(passed, failed, passed_squares, failed_squares, z) AS list_transform(
    [effective_size(passed, failed, passed_squares, failed_squares, (passed_squares + failed_squares) / nullif(passed + failed, 0))],
    lambda n: wilson_bound(passed / nullif(passed + failed, 0), n, z)
)[1];

-- With no rating, the sums of passes and failures are NULL, and so are the rate and its interval.
CREATE MACRO weighted_rate(outcome, rating, probability) AS list_transform(
    [{
        passed: sum((rating = 'yes')::DOUBLE / probability),
        failed: sum((rating = 'no')::DOUBLE / probability),
        unrated: sum((outcome IN ('refused', 'error'))::DOUBLE / probability),
        passed_squares: sum((rating = 'yes')::DOUBLE / (probability * probability)),
        failed_squares: sum((rating = 'no')::DOUBLE / (probability * probability)),
        unrated_squares: sum((outcome IN ('refused', 'error'))::DOUBLE / (probability * probability)),
        coverage: sum((outcome IN ('rated', 'not_applicable'))::DOUBLE / probability) / sum(1 / probability)
    }],
    lambda sums: {
        pass_rate: sums.passed / nullif(sums.passed + sums.failed, 0),
        lower: bound_of_weights(
            sums.passed, sums.failed + sums.unrated, sums.passed_squares, sums.failed_squares + sums.unrated_squares, -1.959964
        ),
        upper: bound_of_weights(
            sums.passed + sums.unrated, sums.failed, sums.passed_squares + sums.unrated_squares, sums.failed_squares, 1.959964
        ),
        coverage: sums.coverage
    }
)[1];
