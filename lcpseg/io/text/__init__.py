"""Delimited text, edited in place so that each line stays as its author wrote it."""
