"""`ctx.complete` and `ctx.history`. Start at `service.py`, which a worker holds one of.

A call with tools, a history or files runs the loop in `conversation/`. Each reply in it, like the answer to a lone
prompt, comes from `asking/`. That waits for `limits/`, sends through an adapter (`http/`), and reads the reply with
`output/`. `metering.py` holds other people's requests to the same limits.
"""
