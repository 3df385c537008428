import os
import shutil
import tarfile
from contextlib import ExitStack

import mmengine  # noqa: F401  Before the workers start, which would race for yapf's cache.
import pytest
import torch
from huggingface_hub import close_session, hf_hub_download
from mmengine.registry import DefaultScope

from ge2ae.data import synthetic
from ge2ae.encoders.file import write_encoder
from ge2ae.encoders.stored import Provenance, StoredEncoder
from tests.helpers.file_server import FileServer
from tests.helpers.support import ROOT, scrambled, small_vit

PACKS = ROOT.parent / "shared" / "data"
#: Reasons to skip that no installation removes. The summary names each test that skips.
BEYOND_CI = ("needs CUDA", "needs a CPU with bf16", "a second core", "no data packs", "cannot be downloaded")
#: The proxy of every test that is not marked `network`. It has no files, so no real host is ever reached.
DEAD_END = pytest.StashKey[FileServer]()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def no_default_scope():
    """A command in this process leaves its library as mmengine's default scope, which would tie tests to an order."""
    DefaultScope._instance_dict.clear()


@pytest.fixture(scope="session")
def browser():
    from tools.chromium import start_chromium

    driver = shutil.which("chromedriver")
    if not driver:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium and chromedriver")
    with start_chromium(driver) as chromium:
        yield chromium


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["GE2AE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["GE2AE_DATA"] = str(tmp_path_factory.mktemp("datasets"))


def pytest_configure(config):
    os.environ.pop("GE2AE_CATALOGUE", None)
    servers = ExitStack()
    config.stash[DEAD_END] = servers.enter_context(FileServer())
    config.add_cleanup(servers.close)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Keep a test, its fixtures and the processes that it starts on this machine, unless it downloads a model."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("network"):
            for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
                patch.delenv(name)
            for name in ("HTTP_PROXY", "HTTPS_PROXY"):
                patch.setenv(name, item.config.stash[DEAD_END].url())
            patch.setenv("NO_PROXY", "127.0.0.1,localhost")
        close_session()  # The Hub's client reads these variables once.
        return (yield)


def pytest_runtest_setup(item):
    marker = item.get_closest_marker("gpu")
    if marker and not torch.cuda.is_available() and not marker.kwargs.get("rehearsed"):
        pytest.skip("needs CUDA")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "hub" in item.fixturenames:
            item.add_marker(pytest.mark.network)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, fail a test that skips for want of something that CI should have."""
    report = yield
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if not any(excuse in reason for excuse in BEYOND_CI):
            report.outcome = "failed"
            report.longrepr = f"This test must run in CI. {reason}"
    return report


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """The folder of a few generated images for each kind of label. The odd count makes ranks uneven."""
    folders = synthetic.generate(tmp_path_factory.mktemp("shapes"), {"train": 16, "val": 9})
    return {
        **folders,
        **dict.fromkeys(("none", "matches", "queries"), folders["classes"]),
        "boxes": folders["instances"],
    }


@pytest.fixture(scope="session")
def encoder_file(tmp_path_factory):
    torch.manual_seed(1)
    path = tmp_path_factory.mktemp("encoders") / "small.safetensors"
    write_encoder(StoredEncoder.of(scrambled(small_vit()), Provenance("test", seed=1)), path)
    return path


@pytest.fixture(scope="session")
def hub():
    """Download a model's weights from the Hugging Face Hub, and skip the test where that fails."""

    def download(name):
        try:
            hf_hub_download(name, "model.safetensors")
        except OSError as error:
            pytest.skip(f"{name} cannot be downloaded: {error}")
        return name

    return download


@pytest.fixture(scope="session")
def pack(tmp_path_factory):
    """Unpack a small pack of real data by name. `results/README.md` describes them."""
    unpacked = {}

    def unpack(name):
        if not PACKS.is_dir():
            pytest.skip(f"there are no data packs in {PACKS}")
        if name not in unpacked:
            folder = tmp_path_factory.mktemp(name)
            with tarfile.open(PACKS / f"{name}.tar.xz") as file:
                file.extractall(folder, filter="data")
            (unpacked[name],) = folder.iterdir()
        return unpacked[name]

    return unpack
