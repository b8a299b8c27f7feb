"""A per-change store of results that agents post for one another."""
