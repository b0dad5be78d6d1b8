"""Using a checkpoint, here or on a worker of the cluster."""
