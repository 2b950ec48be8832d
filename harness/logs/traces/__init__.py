"""From the spans of any tracing tool to a record for each request that a user made."""
