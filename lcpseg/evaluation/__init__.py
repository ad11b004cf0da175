"""Describe scans and models, and score labels. Only `objects` imports torch."""
