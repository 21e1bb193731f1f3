"""The public functions. They take and return raw ids, and import slow packages on first use."""
