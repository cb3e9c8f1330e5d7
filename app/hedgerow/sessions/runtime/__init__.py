"""How a server runs the use cases: the writer's groups, leases, and the threads for long work."""
