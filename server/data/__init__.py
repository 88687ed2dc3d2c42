"""What callers store on the server: files, batches and responses, under `data_dir`."""
