"""Write a scan, with its labels, in another format."""
