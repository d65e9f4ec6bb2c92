"""`ctx.complete`: adapters, shared rate limits, spending caps and structured output."""
