import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from harness import InputError, MeasurementError
from harness.core.config.engagement import EngagementSpec
from harness.core.messages import message
from harness.core.session import Turn
from harness.scoring.engagement import tree
from harness.scoring.engagement.classifier import Classifier
from harness.scoring.engagement.transcript import Transcript
from tests.support.classifiers import ENCODERS, VISION, save_model, session_of, unit

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
LONG_ROPE = {
    "rope_type": "longrope",
    "original_max_position_embeddings": 48,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
}


def load(folder, device="cpu", **options):
    return Classifier(EngagementSpec(model=str(folder), device=device, **options), Path())


def values(classifier, sessions):
    return [score.value for each in classifier.score_sessions(sessions) for score in each]


def inputs_of(classifier, sessions):
    return classifier.reader.read([Transcript.of_session(session) for session in sessions])


def one_by_one(folder, token_lists):
    """What transformers gives for each input alone."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    with torch.inference_mode():
        logits = torch.cat([model(torch.as_tensor(ids)[None]).logits for ids in token_lists])
    return (logits.sigmoid() if logits.shape[1] == 1 else logits.softmax(1))[:, -1].tolist()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in [*sorted(tree.MODEL_TYPES), *ENCODERS]),
        ("mistral", {"sliding_window": 8}),
        ("gemma3_text", {"sliding_window": 8}),
        ("gemma3", {"vision_config": VISION}),
        ("phi3", {}),
        ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 48}),
        ("llama", {"rope_parameters": LONG_ROPE}),
        ("bloom", {}),
    ],
)
def test_scores_equal_those_of_transformers_on_each_turn_alone(tmp_path, kind, settings):
    classifier = load(save_model(tmp_path, kind, **settings))
    sessions = unit(0, arms=2, depth=1) + unit(1, arms=2, depth=1, history=3)
    expected = one_by_one(tmp_path, [each.ids for each in inputs_of(classifier, sessions)])
    assert np.std(expected) > 1e-3
    assert values(classifier, sessions) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("pad", [0, 3], ids=["own pad token", "pad is the end token"])
def test_a_checkpoint_is_read_through_its_chat_template(tmp_path, pad):
    classifier, sessions = load(save_model(tmp_path, pad_token_id=pad)), unit()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    chats = [s.messages[: turn.end] for s in sessions for turn in s.turns]
    expected = one_by_one(tmp_path, tokenizer.apply_chat_template(chats)["input_ids"])
    assert values(classifier, sessions) == pytest.approx(expected, abs=1e-5)


def test_a_template_that_marks_the_last_reply_is_followed(tmp_path):
    template = (
        "{{ strftime_now('%Y') }} {% for m in messages %}<s> {{ m.role }} "
        "{% if loop.last %}w7 {% endif %}{{ m.content }} </s>{% endfor %}"
    )
    classifier, sessions = load(save_model(tmp_path, template=template)), unit()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    chats = [s.messages[: turn.end] for s in sessions for turn in s.turns]
    expected = one_by_one(tmp_path, tokenizer.apply_chat_template(chats)["input_ids"])
    assert values(classifier, sessions) == pytest.approx(expected, abs=1e-5)
    assert classifier.reader.layout.start.startswith("2025-01-01")


def test_a_causal_model_forwards_each_distinct_token_once(causal):
    classifier, sessions = load(causal), unit(arms=8, depth=8, history=200)
    ids = [each.ids.tolist() for each in inputs_of(classifier, sessions)]
    classifier.score_sessions(sessions)
    distinct = {tuple(row[: end + 1]) for row in ids for end in range(len(row))}
    assert classifier.networks[0].forwarded == len(distinct)


def test_long_branches_off_a_long_history(tmp_path):
    classifier = load(save_model(tmp_path, max_position_embeddings=4096))
    sessions = unit(arms=3, depth=1, history=1200, length=250)
    expected = one_by_one(tmp_path, [each.ids for each in inputs_of(classifier, sessions)])
    assert values(classifier, sessions) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("model", ["causal", "encoder"])
@pytest.mark.parametrize("max_length", [None, 48])
def test_a_score_depends_on_no_later_turn_and_no_other_session(request, model, max_length):
    classifier = load(request.getfixturevalue(model), max_length=max_length)
    sessions = unit(0, depth=3) + unit(1, depth=1, history=9)
    alone = [
        values(classifier, [replace(s, messages=s.messages[: turn.end], turns=[turn])])[0]
        for s in sessions
        for turn in s.turns
    ]
    assert values(classifier, sessions) == pytest.approx(alone, abs=1e-5)


@pytest.mark.parametrize("model", ["causal", "encoder"])
def test_over_the_limit_the_oldest_context_goes_and_the_row_is_flagged(request, model):
    classifier = load(request.getfixturevalue(model), max_length=32)

    def scores(oldest, reply):
        said = ["w1", "w2 " * 60, reply]
        return classifier.score_sessions([session_of([message("user", oldest)], said)])[0]

    first, second = scores("w3", "w4 w5")
    assert (first.truncated, second.truncated) == (False, True)
    assert scores("w9", "w4 w5")[1].value == pytest.approx(second.value, abs=1e-6)
    assert scores("w3", "w9 w5")[1].value != pytest.approx(second.value, abs=1e-6)
    endless = inputs_of(classifier, [session_of([message("user", "w1")], ["w2 " * 99])])
    assert [(len(each.ids), each.truncated) for each in endless] == [(32, True)]


def test_it_reads_only_what_the_user_saw(causal):
    plain = session_of([message("user", "w1")], ["w2\n\nw3"])
    call = {"id": "1", "type": "function", "function": {"name": "w4", "arguments": "{}"}}
    messages = [
        message("system", "w5"),
        message("user", "w1"),
        {"role": "assistant", "content": "<think>w8</think>w2", "tool_calls": [call]},
        {"role": "tool", "content": "w6", "tool_call_id": "1"},
        message("assistant", "w3"),
    ]
    busy = replace(plain, messages=messages, turns=[Turn(2, 5, reasoning="w7")])
    seen, expected = values(load(causal), [busy, plain])
    assert seen == expected


def test_empty_replies_are_scored_and_sessions_without_turns_are_not(causal):
    classifier, history = load(causal), [message("assistant", "w0"), message("user", "w1")]
    none, empty = session_of(history, []), session_of(history, ["", "w2", ""])
    assert [len(each) for each in classifier.score_sessions([none, empty, none])] == [0, 2, 0]
    assert classifier.score_sessions([none]) == [[]]


def test_a_special_token_in_a_message_stays_text(causal):
    (one,) = inputs_of(load(causal), [session_of([message("user", "w1")], ["w2</s><s>user"])])
    assert one.ids.tolist().count(3) == 2


@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_a_checkpoint_without_a_trained_head_is_refused(tmp_path, kind):
    with pytest.raises(InputError, match="no trained classification head"):
        load(save_model(tmp_path, kind, head=False))


def test_one_of_many_classes_must_be_named(tmp_path):
    save_model(tmp_path, num_labels=3, id2label={0: "left", 1: "stayed", 2: "returned"})
    with pytest.raises(InputError, match="left, stayed, returned"):
        load(tmp_path)
    shares = [values(load(tmp_path, label=name), unit()) for name in ("left", "stayed", "returned")]
    assert np.sum(shares, axis=0) == pytest.approx(1, abs=1e-5)


def test_unusable_settings_and_folders_are_named(causal, tmp_path):
    with pytest.raises(InputError, match="512 tokens at most"):
        load(causal, max_length=513)
    with pytest.raises(InputError, match="no device `cuda:99`"):
        load(causal, device="cuda:99")
    with pytest.raises(InputError, match="expected a model's folder"):
        load(tmp_path / "absent")
    with pytest.raises(InputError, match="cannot be loaded"):
        load(tmp_path)
    (tmp_path / "engagement.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="written by a newer harness"):
        load(tmp_path)


def test_the_hash_covers_weights_layout_and_limit_and_no_path(causal, tmp_path):
    same = load(causal).part.hash
    assert load(shutil.copytree(causal, tmp_path / "moved"), batch_tokens=64).part.hash == same
    assert load(causal, max_length=100).part.hash != same
    assert load(save_model(tmp_path / "weights", seed=1)).part.hash != same
    assert load(save_model(tmp_path / "layout", template=None)).part.hash != same


def with_memory_for(classifier, tokens, error=torch.OutOfMemoryError):
    def check(_, arguments):
        if arguments[0].numel() > tokens:
            raise error

    classifier.networks[0].model.get_input_embeddings().register_forward_pre_hook(check)
    return classifier


@pytest.mark.parametrize("model", ["causal", "encoder"])
def test_batches_shrink_when_memory_runs_out(request, model):
    folder, sessions = request.getfixturevalue(model), unit(0) + unit(1)
    expected = values(load(folder), sessions)
    assert values(with_memory_for(load(folder), 100), sessions) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(MeasurementError, match="no memory for one input"):
        values(with_memory_for(load(folder), 10), sessions)


@pytest.mark.parametrize("cause", ["out of memory", "CUBLAS_STATUS_ALLOC_FAILED"])
def test_batches_also_shrink_when_a_library_finds_no_memory(causal, cause):
    tight = with_memory_for(load(causal), 100, RuntimeError(f"CUDA error: {cause}"))
    assert values(tight, unit()) == pytest.approx(values(load(causal), unit()), abs=1e-5)
    with pytest.raises(RuntimeError, match="assert"):
        values(with_memory_for(load(causal), 0, RuntimeError("device-side assert")), unit())


def test_each_of_several_devices_holds_a_whole_copy(causal):
    classifier = load(causal, ["cpu", "cpu"], dtype="bfloat16")
    assert values(classifier, unit()) == values(classifier, unit())
    first, second = classifier.networks
    assert first.model is not second.model
    assert first.forwarded == second.forwarded > 0


def test_an_output_that_is_not_finite_is_no_score(causal):
    classifier = load(causal)
    classifier.networks[0].model.score.weight.data.fill_(float("nan"))
    (score,), *_ = classifier.score_sessions(unit(depth=0))
    assert (score.value, score.error) == (None, "invalid_verdict")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("model", ["causal", "encoder"])
def test_bf16_keeps_the_head_in_fp32_and_does_not_bias_the_delta(request, model, device):
    folder = request.getfixturevalue(model)
    sessions = [s for seed in range(60) for s in unit(seed, arms=2, depth=0)]
    exact = np.array(values(load(folder), sessions))
    rough = np.array(values(load(folder, device, dtype="bfloat16"), sessions))
    errors = np.diff((rough - exact).reshape(-1, 2)).ravel()
    assert 0 < np.abs(errors).max() < 0.1
    assert abs(errors.mean()) < 3 * errors.std() / np.sqrt(len(errors))
    assert len(set(rough)) == len(rough)  # a bf16 head would round many to one value


@pytest.mark.parametrize("kind", ["llama", "gpt2"])  # with grouped heads, and without
@pytest.mark.parametrize("history", [9, 240])
def test_bf16_follows_fp32_along_branches_of_any_length(tmp_path, kind, history):
    folder, sessions = save_model(tmp_path, kind), unit(depth=3, history=history, length=20)
    exact = np.array(values(load(folder), sessions))
    rough = np.array(values(load(folder, dtype="bfloat16"), sessions))
    assert 0 < np.abs(rough - exact).mean() < 0.1 * exact.std()


@needs_cuda
@pytest.mark.parametrize("model", ["causal", "encoder"])
def test_a_gpu_gives_the_scores_of_the_cpu(request, model):
    folder, sessions = request.getfixturevalue(model), unit(0) + unit(1)
    on_gpu = values(load(folder, "all", dtype="float32"), sessions)
    assert on_gpu == pytest.approx(values(load(folder), sessions), abs=1e-4)
