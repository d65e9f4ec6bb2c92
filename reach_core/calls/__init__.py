"""The stored call, and every legal write to it. Only here are a store's guards and operations built."""
