"""Files on storage that fails, lags and is shared."""
