"""Results as training samples: cut into clips, one person followed, cleaned, and kept in Parquet."""
