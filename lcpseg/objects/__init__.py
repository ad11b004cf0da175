"""Label whole objects, or their parts."""
