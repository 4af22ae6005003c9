"""Many images and models: plan, run, store, summarise."""
