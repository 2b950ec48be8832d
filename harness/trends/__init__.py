"""A store's runs over time."""
