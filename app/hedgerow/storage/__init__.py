"""The database: its tables, the queries on them, and the one thread that writes."""
