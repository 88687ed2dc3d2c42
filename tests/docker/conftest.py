import os
import shutil
import subprocess
from contextlib import closing

import pytest

from tests.docker import network
from tests.docker.base import ROOT, base_options
from tests.docker.drivers import Buildah, Docker
from tests.docker.image import Image


def _has_docker():
    """The client may be there without an engine."""
    info = shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True)
    return info and info.returncode == 0


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    if _has_docker():
        driver = Docker()
    elif shutil.which("buildah") and os.geteuid() == 0:
        driver = Buildah(tmp_path_factory.mktemp("buildah"))
    else:
        pytest.exit("These tests need a Docker engine, or else buildah and root.", 1)
    with closing(driver):
        options = [*base_options(driver), *network.build_options()]
        options += ["--build-arg", f"EXTRAS={os.environ.get('EXTRAS', '')}"]
        yield Image(driver, driver.build(*options, ROOT))
