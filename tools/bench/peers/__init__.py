"""Times lastbit beside its limits and its peers, and writes the figures of docs/performance.md."""
