-- One row of evaluated_traces.
SELECT * FROM evaluated_traces
