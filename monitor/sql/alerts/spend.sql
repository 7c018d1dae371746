-- US dollars spent on judging today (UTC).
-- op: >
-- threshold: 20
SELECT coalesce(sum(spent_usd), 0) AS spent_usd
FROM judge_spend
WHERE day = $now::DATE
