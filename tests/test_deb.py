"""The Debian package brings what its program needs."""

import os
import re
import shutil
import subprocess

import pytest
from build_folder import ROOT, has_sanitizers


def output_of(*command):
    return subprocess.check_output(command, text=True, timeout=120)


@pytest.mark.skipif(has_sanitizers(), reason="a build with sanitizers is not for packaging")
@pytest.mark.skipif(
    "TUTTI_PREFIX" in os.environ or not shutil.which("dpkg-shlibdeps"),
    reason="it needs a build from Debian's packages, and what 'scripts/setup deb' installs",
)
def test_it_depends_on_the_libraries_of_its_modules_too_but_not_on_nvidias(tmp_path):
    package = output_of(ROOT / "scripts/deb", tmp_path).strip()
    listed = output_of("dpkg-deb", "--field", package, "Depends")
    depends = {entry.split()[0] for entry in listed.split(",")}
    assert not re.search("cuda|cudnn|cublas|nccl|nvidia", listed)

    output_of("dpkg-deb", "--extract", package, tmp_path / "root")
    libraries = [file for file in tmp_path.glob("root/**/libtutti*.so") if "cuda" not in file.name]
    assert len(libraries) > 1
    for library in libraries:
        for needed in re.findall(r"NEEDED +(lib\S+)", output_of("objdump", "-p", library)):
            if any(tmp_path.glob(f"root/**/{needed}")):
                continue
            owners = re.findall(r"^[^:]+", output_of("dpkg", "--search", f"*/{needed}"), re.M)
            provided = output_of(
                "dpkg-query", "--show", "--showformat=${Provides} ", *owners
            ).split()
            assert depends.intersection(owners + provided), needed
