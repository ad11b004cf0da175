"""PNG figures, the HTML survey report and the 3D viewer."""
