"""Making a sealed run of conversations that were held elsewhere."""
