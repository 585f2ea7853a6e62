"""Running models: their inputs and outputs, devices, batches, threads and ranks."""
