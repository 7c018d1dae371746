-- All that is stored of the matching requests.
SELECT * FROM matching
