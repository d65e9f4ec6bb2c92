"""Traces and caps the model requests that scripts make through the openai and anthropic SDKs."""
