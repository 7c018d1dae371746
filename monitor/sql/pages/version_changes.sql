-- When a version began to serve, or came back after a whole bar of traffic without it, as in a rollback.
SELECT app_version, started, previous_turn IS NOT NULL AS returned
FROM (
    SELECT
        *,
        lag(turn) OVER (PARTITION BY app_version ORDER BY turn) AS previous_turn
    FROM (
        SELECT
            app_version,
            min(timestamp) AS started,
            epoch_us(timestamp) // $step_us AS bar,
            dense_rank() OVER (ORDER BY bar) AS turn,
            min(min(timestamp)) OVER () AS earliest
        FROM requests
        WHERE app_version IS NOT NULL
        GROUP BY app_version, bar
    )
)
WHERE started > earliest AND (previous_turn IS NULL OR previous_turn < turn - 1)
ORDER BY returned, started DESC
LIMIT $most
