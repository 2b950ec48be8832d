"""How far to trust a judge: people's labels, its agreement with them, and bridges."""
