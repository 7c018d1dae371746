-- The choices for the version filter.
SELECT app_version FROM requests WHERE app_version IS NOT NULL GROUP BY 1 ORDER BY max(timestamp) DESC LIMIT $most
