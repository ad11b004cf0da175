"""Train on whole objects, to predict their class or their parts."""
