"""Label many files in one run: group adjacent tiles, plan jobs, and run them locally or on a cluster."""
