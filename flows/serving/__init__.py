"""What `calwatch serve` adds to the server: the deployments, a worker, and the inbox's watcher."""
