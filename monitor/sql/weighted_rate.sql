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

-- A bound for each entry of a list of sums of weights. Lambdas name values here and below: a macro repeats an argument's
-- whole expression at each use, and DuckDB's planning time grows with that.
CREATE MACRO bounds_of_weights(ends) AS list_transform(
    list_transform(ends, lambda w: {
        rate: w.passed / nullif(w.passed + w.failed, 0),
        n: effective_size(
            w.passed, w.failed, w.passed_squares, w.failed_squares,
            (w.passed_squares + w.failed_squares) / nullif(w.passed + w.failed, 0)
        ),
        z: w.z
    }),
    lambda bound: wilson_bound(bound.rate, bound.n, bound.z)
);

-- With no rating, the sums of passes and failures are NULL, and so are the rate and its interval.
CREATE MACRO weighted_rate(outcome, rating, probability) AS list_transform(
    list_transform(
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
            coverage: sums.coverage,
            bounds: bounds_of_weights([
                {passed: sums.passed, failed: sums.failed + sums.unrated, z: -1.959964,
                    passed_squares: sums.passed_squares, failed_squares: sums.failed_squares + sums.unrated_squares},
                {passed: sums.passed + sums.unrated, failed: sums.failed, z: 1.959964,
                    passed_squares: sums.passed_squares + sums.unrated_squares, failed_squares: sums.failed_squares}
            ])
        }
    ),
    lambda found: {pass_rate: found.pass_rate, lower: found.bounds[1], upper: found.bounds[2], coverage: found.coverage}
)[1];
