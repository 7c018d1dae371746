-- Questions that both versions were asked, where their latest rated answers have different ratings. Worst first.
WITH rated AS NOT MATERIALIZED (
    SELECT request_id, metric, rating FROM verdicts WHERE rating IS NOT NULL AND metric != 'overall_assessment'
),
latest AS (
    SELECT
        arg_max(request_id, (timestamp, request_id)) FILTER (app_version = $a) AS id_a,
        arg_max(request_id, (timestamp, request_id)) FILTER (app_version = $b) AS id_b
    FROM requests
    WHERE request IS NOT NULL AND request_id IN (SELECT request_id FROM rated)
    GROUP BY md5_number(request)
)
SELECT id_a, id_b
FROM latest
JOIN rated AS a ON a.request_id = id_a
JOIN rated AS b ON b.request_id = id_b AND b.metric = a.metric AND b.rating != a.rating
GROUP BY id_a, id_b
ORDER BY sum(if(b.rating = 'yes', 1, -1)), id_b
LIMIT $most
