"""From a config to a plan, and from a plan to a sealed run. It knows none of the features."""
