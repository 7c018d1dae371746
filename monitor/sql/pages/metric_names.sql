-- Every metric that has a verdict, those that the monitor no longer asks for included.
SELECT DISTINCT metric FROM verdicts
