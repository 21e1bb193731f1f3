"""The user-item graph: breadth-first search, regions and random walks."""
