"""What holds a request back, for all workers together: spending caps, rate limits and outages."""
