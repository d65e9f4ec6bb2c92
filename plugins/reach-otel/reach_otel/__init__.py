"""OpenTelemetry traces for Agent-Reach."""
