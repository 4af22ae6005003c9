"""A model, an image on it and a job: what methods and metrics compute on, with its batches and its cache."""
