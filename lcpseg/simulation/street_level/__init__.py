"""Street-level scenes, and the mobile and tripod scanners that scan them."""
