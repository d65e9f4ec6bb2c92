"""Tells people that something needs them."""
