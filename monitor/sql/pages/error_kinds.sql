-- The commonest errors.
SELECT left(error, 200) AS error, count(*) AS requests
FROM requests
WHERE requests.error IS NOT NULL
GROUP BY 1
ORDER BY 2 DESC, 1
LIMIT $most
