"""Files as a source, on a disk or on S3."""
