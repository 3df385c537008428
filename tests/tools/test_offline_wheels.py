import zipfile
from importlib.metadata import requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tools import offline_wheels

#: Each package's versions, the newest first, with what they require.
INDEX = {
    "app": {"1": ["Old_Lib>=2", "kept", "torch", "opencv-python", "tool[fast]", "win; sys_platform == 'win32'"]},
    "old-lib": {"3": [], "2": ["leaf"]},
    "tool": {"1": ["old-lib<3", "quick; extra == 'fast'", "docs; extra == 'docs'"]},
    "leaf": {"1": []},
    "quick": {"1": []},
}


def test_the_wheels_are_what_the_other_machine_lacks(tmp_path):
    def wheel(wanted):
        version = next(wanted.specifier.filter(INDEX[wanted.name]))
        name = f"{wanted.name.replace('-', '_')}-{version}"
        with zipfile.ZipFile(tmp_path / f"{name}-py3-none-any.whl", "w") as archive:
            lines = [f"Requires-Dist: {each}\n" for each in INDEX[wanted.name][version]]
            archive.writestr(f"{name}.dist-info/METADATA", "".join(lines))
        return tmp_path / f"{name}-py3-none-any.whl"

    (tmp_path / "have.txt").write_text("old_lib==1\nKept==5\nopencv-python-headless==4\n")
    present = offline_wheels.read_versions(tmp_path / "have.txt")
    wheels = offline_wheels.gather(
        [Requirement("app")], present, {"sys_platform": "linux"}, lambda unmet: [wheel(Requirement(n)) for n in unmet]
    )
    assert [each.name.partition("-py3")[0] for each in wheels] == ["app-1", "leaf-1", "old_lib-2", "quick-1", "tool-1"]


def test_the_list_is_that_of_the_installed_package():
    installed = {canonicalize_name(each.name) for each in map(Requirement, requires("ge2ae")) if not each.marker}
    ours = {canonicalize_name(each.name) for each in offline_wheels.own_requirements()}
    assert ours >= installed | {"pytest", "setuptools"}
    assert "selenium" not in ours
