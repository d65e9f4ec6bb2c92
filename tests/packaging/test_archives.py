import tarfile
import zipfile

import pytest

from tests.support.distributions import ALL, ROOT


@pytest.mark.parametrize("distribution", ALL, ids=str)
def test_the_wheel_and_the_sdist_hold_the_whole_package_and_its_licence(distribution, wheelhouse):
    stem = f"{distribution.package}-{distribution.project['version']}"
    source = {path.relative_to(distribution.folder).as_posix() for path in distribution.files()}
    assert f"{distribution.package}/py.typed" in source

    with zipfile.ZipFile(wheelhouse / f"{stem}-py3-none-any.whl") as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == source
        assert wheel.read(f"{stem}.dist-info/licenses/LICENSE") == (ROOT / "LICENSE").read_bytes()
        assert b"License-Expression: MIT" in wheel.read(f"{stem}.dist-info/METADATA")
    with tarfile.open(wheelhouse / f"{stem}.tar.gz") as sdist:
        assert {name.removeprefix(f"{stem}/") for name in sdist.getnames()} >= {*source, "LICENSE", "README.md"}
