"""Agents that check tickets before they enter a knowledge base."""
