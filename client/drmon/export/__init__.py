"""`drmon export`: keeps a folder of Parquet files in step with the daemon's ended jobs."""
