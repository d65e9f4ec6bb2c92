from .approval import ToolRequest as ToolRequest
from .approval import tool_approval as tool_approval
from .durability import ReachDurability as ReachDurability
from .wrapping import durable as durable
