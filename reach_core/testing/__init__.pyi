from .adapter_contract import AdapterContract as AdapterContract
from .escalator_contract import EscalatorContract as EscalatorContract
from .model import Prompt as Prompt
from .model import ScriptedModel as ScriptedModel
from .model import call_tool as call_tool
from .sandbox import Sandbox as Sandbox
from .store_contract import StoreContract as StoreContract
