"""Turns the operations' descriptions into the files that repeat them."""
