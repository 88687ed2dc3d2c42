"""/v1/batches. `server/batch/worker.py` answers them."""
