"""The hooks this package implements."""
