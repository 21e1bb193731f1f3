"""The first stage. Each retriever finds candidates, and computes features of (user, item) pairs."""
