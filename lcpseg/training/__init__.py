"""Train a model on directories of labelled scans."""
