"""A module for each section of the report. It lists its `PROBES`, and may draw its own `table(results)`."""

SECTIONS = {
    "speed": "Speed beside the peers",
    "priority": "A high task under a flood",
    "growth": "Growth",
    "cost": "Cost",
    "waiting": "Work that waits",
    "long_work": "Long work through each interface",
    "startup": "Start-up",
    "paths": "Other paths",
    "models": "Model calls beside the bare SDK",
    "tools": "A tool loop beside the peers",
    "streams": "A token's way to its reader",
    "capture": "What capture adds to a request",
    "mcp_tools": "MCP beside the bare SDK",
    "pydantic_ai_agent": "What durability adds to a Pydantic AI request",
    "batch": "A batch, and one ten times as long",
    "history": "A full store",
}
