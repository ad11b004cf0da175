"""PLY in ASCII and both byte orders. A copy preserves every byte other than the new fields."""
