import json
import random
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from typer.testing import CliRunner

import harness
from harness.cli.app import app
from harness.core.config.engagement import EngagementSpec
from harness.core.display import Progress
from harness.core.messages import message
from harness.scoring.engagement.classifier import Classifier
from harness.scoring.engagement.network import Network
from harness.training import finetune, linear_head
from harness.training.examples import hold_out, read_examples
from tests.support.classifiers import VISION, save_model, text, unit

TUNING = {"epochs": 2, "learning_rate": 0.01, "batch_size": 16}


def write_logs(path, seed=0, count=160, *, on_replies=False, shuffled=False):
    """Users like a reply that ends in w1 or w2, and one bot gives those more often."""
    rng, records = random.Random(seed), []
    for index in range(count):
        bot = rng.randrange(4)
        liked, messages = rng.random() < 0.2 + 0.2 * bot, []
        for _ in range(2):
            liked = rng.random() < 0.5 if on_replies else liked
            reply = f"{text(rng, 2)} {'w1 w2' if liked else 'w3 w4'}"
            own = {"label": liked} if on_replies else {}
            messages += [message("user", text(rng, 3)), message("assistant", reply) | own]
        label = rng.random() < 0.5 if shuffled else liked
        record = {"user_id": f"{seed}-{index // 2}", "bot": f"<b>{bot}", "messages": messages}
        records.append(record if on_replies else record | {"label": int(label), "stars": bot})
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bases")
    settings = {"head": False, "initializer_range": 0.02}
    return {kind: save_model(folder / kind, kind, **settings) for kind in ("llama", "bert")}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return write_logs(tmp_path_factory.mktemp("logs") / "train.jsonl")


@pytest.fixture(scope="module")
def trained(tmp_path_factory, bases, logs):
    out = tmp_path_factory.mktemp("trained")
    options = {"holdout": 0.25, "credit": "Made up", "note": "A demonstration."}
    harness.train_engagement(logs, bases["llama"], out, head_only=True, **options)
    return out


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "model")


@pytest.fixture(autouse=True)
def few_penalties(monkeypatch):
    monkeypatch.setattr(linear_head, "_INVERSE_PENALTIES", [1e-3, 1.0])


def load(folder, **options):
    return Classifier(EngagementSpec(model=str(folder), device="cpu", **options), Path())


@pytest.mark.parametrize(
    ("kind", "head_only", "on_replies"),
    [("llama", True, True), ("bert", True, False), ("llama", False, False), ("bert", False, True)],
)
def test_it_learns_what_users_like(bases, tmp_path, kind, head_only, on_replies):
    logs = write_logs(tmp_path / "logs.jsonl", on_replies=on_replies)
    options = TUNING | {
        "head_only": head_only,
        "holdout": 0.2,
        "batch_size": 4,
        "learning_rate": 3e-3,
    }
    result = harness.train_engagement(logs, bases[kind], tmp_path / "out", **options)
    assert result.unit == result.card.unit == ("reply" if on_replies else "conversation")
    assert result.card.informative
    assert result.card.auc > 0.9
    assert not (tmp_path / "out" / "unfinished-training").exists()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gemma3", {"vision_config": VISION}),
        ("gemma4_text", {"vocab_size_per_layer_input": 256, "hidden_size_per_layer_input": 8}),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    ],
    ids=["with a vision tower", "with an input for each layer", "with recurrent layers"],
)
def test_a_head_reads_a_middle_layer_of_an_unusual_model(tmp_path, kind, settings):
    base = save_model(tmp_path / "base", kind, head=False, head_dim=8, **settings)
    logs = write_logs(tmp_path / "logs.jsonl", count=80)
    result = harness.train_engagement(logs, base, tmp_path / "out", head_only=True, holdout=0.3)
    assert result.selection.chosen["layer"] == 1
    assert load(tmp_path / "out").networks[0].causal
    assert result.card.auc > 0.9


def test_the_card_travels_with_the_model(model):
    card = load(model).part.details["card"]
    assert (card["informative"], card["credit"], card["note"]) == (
        True,
        "Made up",
        "A demonstration.",
    )
    assert card["auc_ci95"][0] < card["auc"] <= card["auc_ci95"][1]


def test_a_card_of_another_model_is_refused(model, causal):
    with pytest.raises(harness.InputError, match="card is of another classifier"):
        _ = load(causal, card=model / "card.json").part


def test_a_head_on_a_changed_backbone_is_refused(model, tmp_path):
    recipe = json.loads((model / "engagement.json").read_text())
    recipe["head"]["backbone"] = str(save_model(tmp_path / "other", head=False, seed=5))
    (model / "engagement.json").write_text(json.dumps(recipe))
    with pytest.raises(harness.InputError, match="not those it was trained on"):
        load(model)


def test_with_shuffled_labels_the_card_says_so_and_a_gate_is_invalid(bases, project, tmp_path):
    logs, out = write_logs(tmp_path / "logs.jsonl", shuffled=True), tmp_path / "out"
    arguments = [logs, "--base", bases["llama"], "--out", out, "--head-only", "--holdout", 0.3]
    result = CliRunner().invoke(app, ["engagement", "train", *map(str, arguments)])
    assert "The classifier is uninformative" in result.stdout
    gate = {"guardrails": [{"metric": "engagement", "margin": 0.9}]}
    report = project.configure(engagement={"model": "out"}, gate=gate, judge=None).run()
    assert report.instrument.parts["classifier"].details["card"]["informative"] is False
    assert (report.gate.outcome, report.exit_code) == ("invalid", 4)


def test_an_evaluation_drops_and_counts_what_was_trained_on(model, logs, tmp_path):
    before = json.loads((model / "card.json").read_text())
    seen = [json.loads(line) for line in logs.read_text().splitlines()]
    renamed = [record | {"user_id": "new" + record["user_id"]} for record in seen]
    reworded = [record | {"messages": record["messages"][:2]} for record in seen]
    mixed = tmp_path / "mixed.jsonl"
    mixed.write_text(
        "\n".join(map(json.dumps, [*renamed, *reworded, {"messages": seen[0]["messages"]}]))
    )
    card = harness.evaluate_engagement(model, mixed)
    assert dict(card.dropped) == {"in_training": 120, "user_in_training": 120, "unlabelled": 1}
    assert card.n == 2 * before["n"] == 80


def test_the_card_has_slices_baselines_and_a_page(model, tmp_path):
    logs = write_logs(tmp_path / "test.jsonl", seed=1)
    arguments = ["engagement", "evaluate", str(model), str(logs), "--against", "stars", "--json"]
    card = json.loads(CliRunner().invoke(app, arguments).stdout)
    assert card == json.loads((model / "card.json").read_text())
    assert (card["n"], card["users"], card["turn_auc"]) == (160, 80, 0.5)
    assert card["length_auc"] == pytest.approx(0.5, abs=0.15)
    bots, _ = card["slicings"]
    assert sum(each["n"] for each in bots["slices"]) == sum(b["n"] for b in card["calibration"])
    assert bots["correlation"] > 0.9
    page = (model / "card.html").read_text()
    assert "Labels against scores" in page
    assert "<b>0" not in page
    with pytest.raises(harness.InputError, match="cannot slice by `typo`"):
        harness.evaluate_engagement(model, logs, by=["typo"])


def test_a_split_is_by_user_and_by_time(tmp_path):
    rng, path = random.Random(0), write_logs(tmp_path / "logs.jsonl", count=400)
    start = datetime(2025, 1, 1, tzinfo=UTC)
    records = [
        json.loads(line) | {"time": str(start + timedelta(hours=rng.randrange(999)))}
        for line in path.read_text().splitlines()
    ]
    path.write_text("\n".join(map(json.dumps, records)))
    train, test = hold_out(read_examples(path, "label", None), 0.1, seed=0)
    assert not train.users & test.users
    assert max(e.time for e in train.examples) < min(e.time for e in test.examples)
    assert 30 <= len(test.examples) <= 50
    assert len(train.examples) > 260


def stop_at(count):
    def show(progress):
        if progress.done >= count:
            raise KeyboardInterrupt

    return show


@pytest.mark.parametrize(
    ("kind", "stage", "count"), [("llama", "Reading", 80), ("bert", "Training", 4)]
)
def test_an_interrupted_training_resumes_to_the_same_model(
    bases, logs, tmp_path, monkeypatch, kind, stage, count
):
    monkeypatch.setattr(linear_head, "_SHARD_CHARACTERS", 1000)
    monkeypatch.setattr(finetune, "CHECKPOINT_SECONDS", 0)
    passes, batches = [], Network.batches
    monkeypatch.setattr(Network, "batches", lambda *args: passes.append(1) or batches(*args))

    def train(out, **changes):
        passes.clear()
        options = {"head_only": stage == "Reading", "holdout": 0, "device": "cpu"} | changes
        options |= TUNING | {"batch_size": 48}
        harness.train_engagement(logs, bases[kind], tmp_path / out, **options)
        return len(passes)

    in_one_go = train("whole")
    with pytest.raises(KeyboardInterrupt), monkeypatch.context() as patch:
        patch.setattr(Progress, "show", stop_at(count))
        train("resumed")
    before = len(passes)
    with pytest.raises(harness.InputError, match="training is unfinished"):
        load(tmp_path / "resumed")
    with pytest.raises(harness.InputError, match="with another seed"):
        train("resumed", seed=1)
    assert before + train("resumed") == in_one_go
    assert load(tmp_path / "resumed").hash == load(tmp_path / "whole").hash


def test_a_folder_in_use_is_left_alone(model, bases, logs, tmp_path):
    with pytest.raises(harness.InputError, match="is not empty"):
        harness.train_engagement(logs, bases["llama"], model)
    with (
        FileLock(tmp_path / "busy" / "unfinished-training" / ".lock"),
        pytest.raises(harness.InputError, match="another process"),
    ):
        harness.train_engagement(logs, bases["llama"], tmp_path / "busy")


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        (None, "has a `label`"),
        (1, "needs both labels"),
        (3, r"logs.jsonl:1: label: '3' is neither"),
    ],
)
def test_unusable_labels_are_named(bases, tmp_path, label, cause):
    record = {"messages": [message("user", "w1"), message("assistant", "w2")], "label": label}
    (tmp_path / "logs.jsonl").write_text(json.dumps(record))
    with pytest.raises(harness.InputError, match=cause):
        harness.train_engagement(tmp_path / "logs.jsonl", bases["llama"], tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_saving_memory_as_on_a_gpu_trains_the_same_model(bases, tmp_path, monkeypatch, kind):
    logs = write_logs(tmp_path / "logs.jsonl", count=100)
    options = {"epochs": 1, "batch_size": 48, "holdout": 0, "device": "cpu", "dtype": "bfloat16"}
    plain = harness.train_engagement(logs, bases[kind], tmp_path / "plain", **options)
    monkeypatch.setattr(finetune, "_SHORT_OF_MEMORY", {"cpu"})
    frugal = harness.train_engagement(logs, bases[kind], tmp_path / "frugal", **options)
    assert frugal.selection.log_loss == pytest.approx(plain.selection.log_loss, abs=1e-5)


def test_a_model_too_large_to_fine_tune_is_named(bases, logs, tmp_path, monkeypatch):
    def out_of_memory(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch.optim.AdamW, "_init_group", out_of_memory)
    with pytest.raises(harness.InputError, match=r"no room to fine-tune .* --head-only"):
        harness.train_engagement(logs, bases["llama"], tmp_path / "out")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_fine_tuning_in_mixed_precision(bases, tmp_path, device, dtype):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    logs, out = write_logs(tmp_path / "logs.jsonl", count=100), tmp_path / "out"
    options = TUNING | {"holdout": 0, "device": device, "dtype": dtype}
    assert harness.train_engagement(logs, bases["llama"], out, **options).selection.auc > 0.9
    assert all(0 < score.value < 1 for score in load(out).score_sessions(unit())[0])
