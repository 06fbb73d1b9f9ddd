import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub import errors

from harness import Model
from harness.core.errors import InfrastructureError, InputError
from harness.core.runner import Runner
from harness.runtime.provision import hub
from harness.runtime.provision.checkpoint import missing_part
from harness.runtime.provision.weights import Weights
from support import cache_model, write_model


def weights(root, model, **folders):
    return Weights(model, Runner(name="box", gpus=0, models=folders), root)


def test_a_missing_shard_is_named(tmp_path):
    folder = write_model(tmp_path / "m")
    index = {"weight_map": {"a": "model.safetensors", "b": "second.safetensors"}}
    assert missing_part(folder, needs_weights=True) is None
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "second.safetensors").symlink_to("a-blob-that-never-arrived")
    assert missing_part(folder, needs_weights=True) == "second.safetensors"
    assert missing_part(folder, needs_weights=False) is None


@pytest.mark.parametrize(
    "content", ["", "version https://git-lfs.github.com/spec/v1\noid sha256:0"]
)
def test_a_placeholder_is_not_weights(tmp_path, content):
    (write_model(tmp_path / "m") / "model.safetensors").write_text(content)
    assert missing_part(tmp_path / "m", needs_weights=True) == "weights"


@pytest.mark.parametrize(
    ("vocabulary", "settings", "missing"),
    [
        ("tokenization_x.py", {"tokenizer_class": "Qwen2Tokenizer"}, "the tokenizer's vocabulary"),
        ("vocab.json", {"tokenizer_class": "Qwen2Tokenizer"}, None),
        ("tiktoken.model", {}, None),
        ("README.md", {"tokenizer_class": "ByT5Tokenizer"}, None),
        ("words.txt", {"auto_map": {"AutoTokenizer": ["own.Words", None]}}, None),
    ],
)
def test_a_tokenizers_config_is_no_vocabulary(tmp_path, vocabulary, settings, missing):
    folder = write_model(tmp_path / "m")
    (folder / "tokenizer.json").rename(folder / vocabulary)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    assert missing_part(folder, needs_weights=True) == missing


OWN_CODE = {
    "config.json": json.dumps({"auto_map": {"AutoConfig": "conf.C", "AutoModel": "x/y--far.M"}}),
    "tokenizer_config.json": json.dumps({"auto_map": {"AutoTokenizer": ["words.W", None]}}),
    "conf.py": "from .helper import rope",
    "helper.py": "from .conf import C",
    "words.py": "import tiktoken",
    "tiktoken.model": "a 0",
    "model.safetensors": "{}",
}


@pytest.mark.parametrize("lost", [None, "conf.py", "helper.py", "words.py", "tiktoken.model"])
def test_a_cache_that_lacks_remote_code_is_mended_at_its_commit(hub_cache, monkeypatch, lost):
    folder = cache_model(hub_cache, {n: text for n, text in OWN_CODE.items() if n != lost})
    asked = []
    monkeypatch.setattr(hub, "download", lambda *args: asked.append(args[:2]))
    assert weights(hub_cache, Model("a/b")).fetch(print) == folder
    assert asked == [(Model("a/b", revision=folder.name), False)] * bool(lost)


def test_remote_code_that_cannot_be_had_refuses_nothing(hub_cache, monkeypatch):
    folder, said = cache_model(hub_cache, OWN_CODE), []
    (folder / "conf.py").unlink()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert weights(hub_cache, Model("a/b")).fetch(said.append) == folder
    assert said[0].startswith("the cache lacks conf.py, which SGLang may need; cannot download")
    assert weights(hub_cache, Model(str(folder))).fetch(pytest.fail) == folder


@pytest.mark.parametrize("weight_map", [None, [], {"a": 1}])
def test_a_broken_index_is_named(tmp_path, weight_map):
    folder = write_model(tmp_path / "m")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    with pytest.raises(InputError, match=r"index\.json: Expected .*weight_map"):
        missing_part(folder, needs_weights=True)


def test_a_runner_maps_a_model_to_a_folder(tmp_path):
    latest, pinned = write_model(tmp_path / "latest"), write_model(tmp_path / "v1")
    folders, said = {"a/b": str(latest), "a/b@v1": "v1"}, []
    assert weights(tmp_path, Model("a/b"), **folders).fetch(said.append) == latest
    assert weights(tmp_path, Model("a/b", revision="v1"), **folders).fetch(said.append) == pinned
    assert said == []
    assert weights(tmp_path, Model("a/b", revision="v2"), **folders).fetch(said.append) == latest
    assert said == [f"cannot confirm that {latest} is revision v2"]


def test_a_missing_folder_is_the_fault_of_whoever_named_it(tmp_path):
    with pytest.raises(InfrastructureError, match="gone does not exist, yet box maps a/b to it"):
        weights(tmp_path, Model("a/b"), **{"a/b": "gone"}).fetch(print)
    with pytest.raises(InputError, match="gone does not exist"):
        weights(tmp_path, Model("./gone")).fetch(print)
    with pytest.raises(InputError, match="neither a hub id"):
        weights(tmp_path, Model("a/b/c")).fetch(print)


def test_only_one_format_of_the_weights_is_wanted():
    names = ["config.json", "a.safetensors", "pytorch_model.bin", "tf.h5", "original/a.safetensors"]
    assert hub.wanted_files(dict.fromkeys(names, 1)) == (["config.json"], ["a.safetensors"])


@pytest.fixture
def large_repository(monkeypatch):
    lfs = {"size": 700 * 10**9, "sha256": "large", "pointerSize": 135}
    siblings = [
        {"rfilename": "model.safetensors", "size": lfs["size"], "blobId": "pointer", "lfs": lfs},
        {"rfilename": "tokenizer.json", "size": 10**7, "blobId": "small"},
    ]
    files = huggingface_hub.ModelInfo(id="a/b", siblings=siblings).siblings
    info = SimpleNamespace(gated=False, sha="0" * 40, siblings=files)
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *args, **options: info)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *a, **k: pytest.fail("began"))
    return info


def test_the_disk_is_checked_before_the_download(large_repository, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=50 * 10**9))
    with pytest.raises(InfrastructureError, match=r"a/b needs 701.0 GB in .* has 50.0 GB free"):
        hub.download(Model("a/b"), True, print)


def test_a_new_commit_needs_no_room_for_the_files_that_it_kept(
    large_repository, hub_cache, monkeypatch
):
    (blobs := hub_cache / "models--a--b/blobs").mkdir(parents=True)
    (blobs / "large").touch()
    (blobs / "small").touch()
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *args, **options: "linked")
    assert hub.download(Model("a/b"), True, pytest.fail).name == "linked"


def test_the_token_is_checked_before_the_download(large_repository, monkeypatch):
    def refuse(model):
        raise errors.GatedRepoError("401", response=SimpleNamespace(headers={}, request=None))

    large_repository.gated = "manual"
    monkeypatch.setattr(huggingface_hub, "auth_check", refuse)
    monkeypatch.setattr(huggingface_hub, "get_token", lambda: None)
    with pytest.raises(InfrastructureError, match="a/b is gated, and no token is set"):
        hub.download(Model("a/b"), True, print)
