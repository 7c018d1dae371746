-- How many requests match, and the keys of the first of them. $sign is 1 for newest first, and -1 for oldest first.
SELECT count(*) AS total, max([$sign * epoch_us(timestamp), $sign * id_hash], $most) AS keys
FROM matching
