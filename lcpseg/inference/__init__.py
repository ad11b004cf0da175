"""From chunks of points to labels: tiling, scoring, model selection and the unit check."""
