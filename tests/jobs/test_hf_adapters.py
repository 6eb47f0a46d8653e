"""An adapter means the same wherever it goes: with its base, its loss and its frozen factors."""

import json

import hf_cases as cases
import pytest
from hf_jobs import edit_json, tensors_in, use_adapter, use_model, use_rows


@pytest.fixture
def llama(job):
    folder = use_model(job, "llama")
    use_rows(job, cases.chats())
    return folder


def test_frozen_factors_stay_in_the_adapter(job, llama):
    before = tensors_in(use_adapter(job))
    run = job.train("model.freeze=model.layers.0")
    after = tensors_in(run.path / "adapter")
    assert after.keys() == before.keys()
    assert all((after[name] == before[name]).all() for name in before if ".layers.0." in name)


def test_a_merged_model_does_not_stand_in_for_the_base(job, llama):
    job.train("model.lora={rank: 2}")
    job.tutti("export", "run", "-o", "run/model", "--format", "hf")
    llama.rename(job.folder / "moved")
    assert "put it back" in job.tutti("generate", "run", "--prompt=e", status=2).stderr


def test_a_checkpoint_needs_its_own_base(job, llama):
    job.train(output="tuned")
    job.config["model"]["lora"] = {"rank": 2}
    *_, checkpoint = job.train("model.hf=tuned/model", output="first").checkpoints().values()
    assert "the file lacks" in job.train(f"model.weights={checkpoint}", status=2).log


def test_an_embedding_that_peft_has_untied_is_refused(job, llama):
    assert json.loads((llama / "config.json").read_text())["tie_word_embeddings"]
    edit_json(use_adapter(job) / "adapter_config.json", modules_to_save=["embed_tokens"])
    assert "apart from the output layer" in job.train(status=2).log


def test_an_adapter_goes_on_with_its_loss(job):
    use_model(job, "bert")
    (job.folder / "t.csv").write_text("t,a,b\n" + "e f,1,0\ng h,0,1\n" * 4)
    job.config["data"]["train"] = {
        "format": "csv",
        "path": "t.csv",
        "text": "t",
        "target": ["a", "b"],
    }
    keys = "model.head={outputs: 2}", "model.lora={rank: 2}", "loss=binary_cross_entropy"
    job.train(*keys, output="first")
    run = job.train("model.hf=first/adapter")
    assert "name: binary_cross_entropy" in (run.path / "config.yaml").read_text()
