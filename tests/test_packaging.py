import configparser

from tests.support import ROOT, python


def test_setup_cfg_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "ge2ae").rglob("*.py")}
    assert set(setup["options"]["packages"].split()) == found | {"ge2ae.mm_configs"}


def test_help_does_not_import_torch():
    done = python("-X", "importtime", "-m", "ge2ae", "--help")
    assert "pretrain" in done.stdout
    assert not {"torch", "numpy", "mmengine"} & {line.split()[-1] for line in done.stderr.splitlines()}
