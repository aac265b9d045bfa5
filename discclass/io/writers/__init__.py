"""Writing tables in chunks, one module for each format, and replacing files atomically."""
