"""The study's folder: its manifest, and its rows in Parquet shards."""
