"""Getting one usable reply from a model."""
