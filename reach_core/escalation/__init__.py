"""Telling people that something needs them."""
