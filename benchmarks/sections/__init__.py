"""A module for each section of the report. It lists its `PROBES`, and may draw its own `table(results)`."""

SECTIONS = {
    "speed": "Speed beside the peers",
    "priority": "A high task under a flood",
    "growth": "Growth",
    "cost": "Cost",
    "waiting": "Work that waits",
    "startup": "Start-up",
    "paths": "Other paths",
    "models": "Model calls beside the bare SDK",
    "capture": "What capture adds to a request",
    "mcp_tools": "MCP beside the bare SDK",
    "history": "A full store",
}
