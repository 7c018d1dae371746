-- One row of evaluated_traces.
SELECT * FROM evaluated_traces WHERE request_id = $id
