from tests.support.telemetry import no_telemetry  # noqa: F401
