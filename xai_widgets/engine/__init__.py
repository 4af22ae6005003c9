"""Orders the work, batches it and caches it."""
