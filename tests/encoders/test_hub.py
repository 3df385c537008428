"""Models from the Hub: revisions, the cache and each kind of failure, against a hub on loopback."""

import json
import shutil
from functools import partial

import pytest
import timm
from huggingface_hub import constants
from timm.models._hub import save_for_hf

from ge2ae.benchmark.job import JobRunner
from ge2ae.benchmark.planner import plan_jobs
from ge2ae.benchmark.suite import Suite, TransferStep
from ge2ae.encoders.factory import open_encoder, pinned_source
from ge2ae.encoders.file import write_encoder
from ge2ae.encoders.spec import EncoderSpec, assign_options
from ge2ae.leaderboard.load import collect_runs
from ge2ae.leaderboard.render.commands import rerun_command
from ge2ae.records.job import JobFolder
from ge2ae.utils.errors import UserError
from tests.helpers.adapters import IMAGES, assert_gives, embedding, saved_base, trained
from tests.helpers.advice import Advice
from tests.helpers.hub import main_at, serving
from tests.helpers.processes import Ranks
from tests.helpers.support import record, scrambled


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serving(tmp_path / "home", monkeypatch) as hub:
        yield hub


@pytest.fixture
def publish(server, tmp_path):
    def push(ref="main"):
        """Publish new weights as `org/vit`, and return their commit and embedding."""
        model = saved_base(tmp_path / "vit")
        return server.push("org/vit", tmp_path / "vit", ref), embedding(model)

    return push


def test_a_revision_is_named_and_resolved_once(server, publish, tmp_path):
    commit, expected = publish("refs/pr/1")
    latest, _ = publish()
    for source in ("hf:org/vit@refs/pr/1", "hf:org/vit?revision=refs/pr/1", f"hf:org/vit@{commit}"):
        encoder = open_encoder(source)
        assert_gives(encoder, expected)
        assert pinned_source(source, encoder) == f"hf:org/vit@{commit}"
    assert [EncoderSpec.parse(f"hf:org/vit@{each}").name for each in ("refs/pr/1", commit)] == [
        "vit@refs-pr-1",
        f"vit@{commit[:7]}",
    ]
    server.requests.clear()
    assert pinned_source("random:hf:org/vit", open_encoder("random:hf:org/vit")) == f"random:hf:org/vit@{latest}"
    assert {file for _, revision, file in server.requests if revision != latest} == {"config.json"}

    write_encoder(encoder, path := tmp_path / "encoder.safetensors")
    assert open_encoder(path).provenance.revision == commit
    assert pinned_source(str(path), open_encoder(path)) == str(path)


def test_a_commit_that_was_read_once_needs_no_hub(server, publish, monkeypatch):
    commit, expected = publish()
    open_encoder("hf:org/vit")
    server.requests.clear()
    assert_gives(open_encoder(f"hf:org/vit@{commit}"), expected)
    assert server.requests == []
    server.failures["*"] = 429
    assert_gives(open_encoder("hf:org/vit"), expected)


def test_a_gated_model_says_how_to_log_in(server, publish, monkeypatch):
    _, expected = publish()
    server.gated.add("org/vit")
    for token in ("", "hf_stranger"):
        monkeypatch.setenv("HF_TOKEN", token)
        with pytest.raises(UserError, match=rf"is gated. Accept its terms at {server.url}/org/vit.*`hf auth login`"):
            open_encoder("hf:org/vit")
    monkeypatch.setenv("HF_TOKEN", "hf_member")
    assert_gives(open_encoder("hf:org/vit"), expected)


@pytest.mark.parametrize(
    ("source", "failures", "message"),
    [
        ("hf:org/vot", {}, "The Hub has no model org/vot"),
        ("hf:./no/such/folder", {}, "neither a folder nor a name on the Hub"),
        ("hf:org/vit@v2", {}, "has no revision 'v2'"),
        (f"hf:org/vit@{'a' * 40}", {}, "has no revision 'aaaa"),
        ("hf:org/vit", {"*": 429}, r"too many requests \(429\)"),
        ("hf:org/vit", {"adapter_config.json": 429}, r"too many requests \(429\)"),
        ("hf:org/vit", {"model.safetensors": 503}, r"did not send org/vit \(503"),
        ("hf:org/vit", {"*": 403}, r"refuses access to org/vit \(403"),
        ("hf:org/vit", {"model.safetensors": 404}, "has no model.safetensors"),
        ("timm:test_resnet", {}, "The Hub has no model timm/test_resnet.r160_in1k"),
    ],
)
def test_each_failure_keeps_its_cause(source, failures, message, server, publish):
    _, expected = publish()
    server.failures = failures
    with pytest.raises(UserError, match=message):
        open_encoder(source)
    server.failures = {}
    assert_gives(open_encoder("hf:org/vit@main"), expected)


def test_a_hub_that_is_down_is_not_taken_for_a_missing_model(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(UserError, match="The Hub cannot be reached"):
        open_encoder("hf:org/vit")


def test_offline_the_cache_stands_for_the_hub(publish, tmp_path, monkeypatch):
    commit, expected = publish()
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(UserError, match=r"HF_HUB_OFFLINE is set.*Load it once without"):
            open_encoder("hf:org/vit")
    open_encoder("hf:org/vit")
    shutil.rmtree(tmp_path / "home/hub/models--org--vit/.no_exist")  # As `hf download` leaves the cache.
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for source in ("hf:org/vit", f"hf:org/vit@{commit}"):
        encoder = open_encoder(source)
        assert_gives(encoder, expected)
        assert encoder.provenance.revision == commit


@pytest.mark.parametrize("name", ["timm:test_resnet", "timm:hf-hub:timm/test_resnet.r160_in1k"])
def test_a_timm_model_has_revisions_too(name, server, tmp_path, monkeypatch):
    models = {ref: scrambled(timm.create_model("test_resnet")).eval() for ref in ("v1", "main")}
    commits = {}
    for ref, model in models.items():
        save_for_hf(model, tmp_path / ref, safe_serialization=True)
        commits[ref] = server.push("timm/test_resnet.r160_in1k", tmp_path / ref, ref)
    server.gated.add("timm/test_resnet.r160_in1k")
    with pytest.raises(UserError, match="hf auth login"):
        open_encoder(name)
    server.gated.clear()
    for is_offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        for source, ref in ((name, "main"), (f"{name}@v1", "v1"), (f"{name}@{commits['v1']}", "v1")):
            encoder = open_encoder(source)
            assert_gives(encoder, models[ref].forward_head(models[ref].forward_features(IMAGES), pre_logits=True))
            assert pinned_source(source, encoder) == f"{name}@{commits[ref]}"
    assert open_encoder(f"random:{name}@v1").provenance.method == "untrained"


@pytest.mark.parametrize("revision", [None, "v1"])
def test_an_adapter_on_the_hub_pins_its_base_too(revision, server, publish, tmp_path, monkeypatch):
    model = trained(saved_base(tmp_path / "vit"))
    base = server.push("org/vit", tmp_path / "vit", revision or "main")
    if revision:
        publish()
    model.save_pretrained(tmp_path / "lora/birds")
    path = tmp_path / "lora/birds/adapter_config.json"
    named = {"base_model_name_or_path": "org/vit", "revision": revision}
    path.write_text(json.dumps(json.loads(path.read_text()) | named))
    commit = server.push("me/lora", tmp_path / "lora")
    encoder = open_encoder("hf:me/lora")
    assert_gives(encoder, embedding(model))
    assert (encoder.provenance.revision, encoder.provenance.base) == (commit, f"hf:org/vit@{base}")

    publish(revision or "main")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", bool(revision))
    assert open_encoder(pinned_source("hf:me/lora", encoder)).content_hash == encoder.content_hash


def test_a_queued_job_keeps_its_commit_and_an_unchanged_model_is_reused(server, publish, shapes, tmp_path):
    commit, _ = publish()
    out = tmp_path / "board"
    suite = Suite(encoders=["hf:org/vit"], tasks=[TransferStep(kind="knn", data=str(shapes["classes"]))])
    (planned,) = plan_jobs(suite, out, {}, 1)
    folder = JobFolder(out, planned.job.name)
    folder.write(planned.job)

    (tmp_path / "vit/README.md").write_text("Only the card is new.")
    server.push("org/vit", tmp_path / "vit", "card")
    publish()
    JobRunner(out).run(folder)
    (path,) = out.glob("runs/*/result.json")
    encoder = record(path.parent)["encoder"]
    assert (encoder["source"], encoder["revision"]) == ("hf:org/vit", commit)
    assert encoder["content_hash"] == open_encoder(f"hf:org/vit@{commit}").content_hash
    (run,) = collect_runs([out]).runs
    assert f"hf:org/vit@{commit}" in rerun_command(run, "").command

    assert plan_jobs(suite, out, {}, 1)[0].run is None
    server.refs["org/vit"]["main"] = server.refs["org/vit"]["card"]
    assert plan_jobs(suite, out, {}, 1)[0].run.folder == path.parent


@pytest.mark.slow
def test_the_first_rank_resolves_the_revision_for_all(server, publish, shapes, tmp_path):
    commit, _ = publish()
    inputs = ["--encoder", "hf:org/vit", "--data-root", shapes["classes"], "--work-dir", tmp_path / "run"]
    main = partial(main_at, server.url, tmp_path / "home")
    with Ranks(2, "train", "classification/knn_quick.py", *inputs, main=main) as ranks:
        assert ranks.statuses() == [0, 0]
    assert [each for each in server.requests if each[1] != commit] == [
        ("org/vit", "main", "config.json")
    ] * 2  # HEAD, GET
    assert record(tmp_path / "run")["encoder"]["revision"] == commit


@pytest.mark.parametrize(
    ("option", "other", "advice"),
    [
        ("revision=main", "random:micro", Advice("is no model on the Hub")),
        ("subfolder=.", "timm:test_resnet", Advice("has no subfolders")),
    ],
)
def test_an_option_of_the_hub_is_given_to_its_own_encoder(option, other, advice, publish):
    _, expected = publish()
    advice.refusing(open_encoder, assign_options(["hf:org/vit", other], [option])[1])
    ours, theirs = assign_options(["hf:org/vit", other], [f"vit.{option}"])
    assert_gives(open_encoder(ours), expected)
    assert theirs == other
