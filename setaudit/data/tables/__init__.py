"""Tables of elements or of sets: delimited text, JSON Lines and Parquet."""
