-- What a list shows of each request, newest first.
SELECT
    request_id, id_hash, timestamp, status_code, execution_time_ms, app_version,
    coalesce(input_tokens::DOUBLE + output_tokens, input_tokens, output_tokens) AS tokens,
    left(request, $characters) AS request,
    left(response, $characters) AS response,
    left(error, $characters) AS error
FROM matching
ORDER BY timestamp DESC, id_hash DESC
