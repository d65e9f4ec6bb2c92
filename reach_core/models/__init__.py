"""Asking models: adapters, shared limits, retries and structured output."""
