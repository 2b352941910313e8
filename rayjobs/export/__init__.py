"""A dataset in other forms: other tools' formats, conditioning videos and Parquet shards."""
