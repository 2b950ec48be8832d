from unittest.mock import Mock

import pytest
import torch
from transformers import AutoModelForCausalLM

from harness.core.errors import InputError
from harness.models.embedded.loading import cast, devices_named, has_bfloat16, move


def test_a_gpu_that_torch_cannot_start_is_not_chosen(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert list(map(str, devices_named(["auto", "all"]))) == ["cpu", "cpu"]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert list(map(str, devices_named(["auto", "all"]))) == ["cuda:0", "cuda:0", "cuda:1"]


def test_each_gpu_is_asked_for_its_own_precision(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda d: [(9, 0), (7, 5)][d.index])
    assert [has_bfloat16(torch.device("cuda", index)) for index in (0, 1)] == [True, False]


def test_a_cast_spares_what_the_model_wants_exact(tiny):
    model = AutoModelForCausalLM.from_pretrained(tiny)
    model._keep_in_fp32_modules_strict = {"model.norm"}
    cast(model, torch.bfloat16)
    tensors = [*model.named_parameters(), *model.named_buffers()]
    exact = {name.split(".")[1] for name, each in tensors if each.dtype == torch.float32}
    assert exact == {"norm", "rotary_emb"}


def test_a_gpu_goes_without_cudnn_attention_and_is_named_when_full():
    model = Mock(name_or_path="large", to=Mock(side_effect=torch.OutOfMemoryError))
    torch.backends.cuda.enable_cudnn_sdp(True)
    with pytest.raises(InputError, match="cuda:1 has no room for large"):
        move(model, torch.device("cuda:1"))
    assert not torch.backends.cuda.cudnn_sdp_enabled()
