"""How a turn's adherence is stored. Analysis reads it too, and must not import the scorers."""

ADHERENCE = "adherence"
BROKE = "broke: "
"""Opens the reason of a turn that broke constraints. Their names follow, with commas between."""
