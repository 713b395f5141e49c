"""The typed functions, in a module for each family of operations."""
