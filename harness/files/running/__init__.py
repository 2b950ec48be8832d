"""Runs users' functions so that one which misbehaves fails its own call and no other.

They run in the harness's process, since agents, tools and checks may share modules and clients.
A sync call gets a thread, and async calls share one event loop (`loop.py`). Each call has a clock
that stands still while another's code holds it up (`clock.py`). An attempt to end the process
fails the call that made it (`exits.py`).
"""
