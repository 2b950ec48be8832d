from pathlib import Path

import harness
from harness.scoring.engagement.card import Card
from harness.scoring.engagement.recipe import Recipe
from harness.store.files import read_versioned

FOLDER = Path(harness.__file__).parent / "starter" / "engagement"


def test_the_shipped_head_names_a_hub_model_and_its_card_is_candid():
    head = read_versioned(FOLDER / "engagement.json", Recipe, "restore it").head
    assert head.backbone == "HuggingFaceTB/SmolLM2-135M-Instruct"
    card = read_versioned(FOLDER / "card.json", Card, "restore it").summary()
    assert card["informative"]
    assert "demonstration" in card["note"]
    assert "Dialogue-Eval" in card["credit"]
