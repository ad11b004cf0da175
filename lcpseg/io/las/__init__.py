"""LAS, LAZ and COPC, handled as bytes so that only the class changes."""
