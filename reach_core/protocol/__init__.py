"""What is sent and stored: ids, envelopes, states, records and their keys."""
