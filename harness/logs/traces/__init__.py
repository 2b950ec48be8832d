"""From the spans of any tracing tool to a record for each request that a user made.

`collecting` is the way in. It builds each trace's `tree`, in which `turns` finds what the user
asked, the model `calls` that served it, their `tool_spans` and the `answers`. `speech` reads one
span. What only a whole session can settle is left to `logs.requests`.
"""
