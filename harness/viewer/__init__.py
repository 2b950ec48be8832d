"""The local web app, which shows a store straight from its files."""
