"""examples/project/, copied out of the checkout and built against an installed or fetched tutti."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import yaml
from build_folder import BUILD, ROOT, has_sanitizers

pytestmark = pytest.mark.skipif(has_sanitizers(), reason="the project is built without them")


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=3000, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def cache_of(build):
    return dict(re.findall(r"^(\w+):\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.M))


def configure(project, build, **variables):
    defined = [f"-D{name}={value}" for name, value in variables.items()]
    output_of("cmake", "-G", "Ninja", "-S", project, "-B", build, *defined)


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(ROOT / "examples/project", tmp_path / "my project")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved away")


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """A repository of the working tree, whatever of it is committed."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    folder = tmp_path_factory.mktemp("tutti.git")
    git = ["git", f"--git-dir={folder}", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    output_of(*git, "init", "--bare", "--initial-branch=main")
    output_of(*git, "--work-tree=.", "add", "--all", cwd=ROOT)
    output_of(*git, "--work-tree=.", "commit", "--no-gpg-sign", "--message=All", cwd=ROOT)
    return folder.as_uri()


def assert_trains_resumes_and_exports(job, project, program):
    job.program = program
    job.config = yaml.safe_load((project / "job.yaml").read_text()) | {"device": "cpu"}
    job.train("train.epochs=2", ranks=2)
    run = job.train(ranks=2)
    assert re.search(r"resum\w+ .*step.0*40", run.log, re.I)
    run.assert_same_weights(job.train(ranks=2, output="whole"))
    assert json.loads(job.tutti("eval", "run").stdout)["accuracy"] > 0.8

    job.tutti("export", "run", "-o", "run/snake.onnx")
    weights = run.tensors()
    frequency = weights["1.frequency"]
    assert np.abs(frequency - 0.5).max() > 0.05
    x = np.random.default_rng(0).normal(size=(7, 64)).astype(np.float32)
    hidden = x @ weights["0.weight"].T + weights["0.bias"]
    hidden += np.sin(frequency * hidden) ** 2 / frequency
    expected = hidden @ weights["2.weight"].T + weights["2.bias"]
    np.testing.assert_allclose(run.predict(x, "snake.onnx"), expected, atol=1e-4)


def test_installed_headers_include_only_each_other_and_the_standard_library(prefix):
    headers = list(prefix.glob("include/**/*.h"))
    included = {
        name for header in headers for name in re.findall(r"#\s*include (\S+)", header.read_text())
    }
    ours = {f"<{header.relative_to(prefix / 'include')}>" for header in headers}
    assert "<tutti/tutti.h>" in ours
    assert {name for name in included - ours if not re.fullmatch(r"<[a-z_]+>", name)} == set()


def test_installation_needs_neither_the_checkout_nor_its_first_place(prefix):
    assert f"=> {prefix}/" in output_of("ldd", prefix / "bin/tutti")
    assert [file for file in prefix.rglob("*.cmake") if str(ROOT) in file.read_text()] == []


def test_package_serves_projects_written_for_earlier_releases_only(prefix, tmp_path):
    def is_found(version):
        (tmp_path / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.25)\n"
            "project(asking CXX)\n"
            f"find_package(tutti {version})\n"
            'set(FOUND ${tutti_FOUND} CACHE STRING "" FORCE)\n'
        )
        configure(tmp_path, tmp_path / "build", CMAKE_PREFIX_PATH=prefix)
        return cache_of(tmp_path / "build")["FOUND"] == "1"

    assert is_found("0.0.1")
    assert not is_found("99")


def test_project_on_the_installed_package(job, project, prefix):
    configure(project, project / "build", CMAKE_PREFIX_PATH=prefix)
    output_of("cmake", "--build", project / "build")
    assert_trains_resumes_and_exports(job, project, project / "build/snake")


def test_fetching_imposes_nothing_on_the_project(project, git_url):
    build = project / "build"
    configure(project, build, TUTTI_GIT_URL=git_url)
    assert cache_of(build)["CMAKE_BUILD_TYPE"] == ""
    assert not re.search("_tests|example_|bench_", (build / "build.ninja").read_text())
    commands = output_of("ninja", "-C", build, "-t", "commands", "snake").splitlines()
    (compiling,) = [line for line in commands if "-o CMakeFiles/snake.dir/main.cpp.o" in line]
    assert not re.search(r" -[WODf]|ccache", compiling)
    output_of("cmake", "--install", build, "--prefix", project / "prefix")
    assert not (project / "prefix").exists()


@pytest.mark.skipif(not shutil.which("ccache"), reason="without ccache it takes many minutes")
def test_project_that_fetches_tutti_from_a_git_url(job, project, git_url):
    # With our flags, and a build folder inside the clone as ours is, ccache has most files already.
    ours = cache_of(BUILD)
    flags = ["CMAKE_BUILD_TYPE", "CMAKE_CXX_FLAGS_RELEASE", "TUTTI_WARNINGS_AS_ERRORS"]
    variables = {name: ours[name] for name in flags} | {"TUTTI_GIT_URL": git_url}
    variables |= {"TUTTI_CUDA": "OFF", "FETCHCONTENT_BASE_DIR": job.folder / "fetched"}
    build = job.folder / "fetched/tutti-src/build"
    configure(project, project / "build", **variables)
    configure(project, build, **variables)
    output_of("cmake", "--build", build, "--parallel", "2")
    assert_trains_resumes_and_exports(job, project, build / "snake")
