"""Docker and buildah behind the same few methods. Each `*_line` gives a command to run."""

import json
import subprocess
import uuid

import psutil


def output_of(*line):
    done = subprocess.run(line, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_name():
    return f"tokenmill-test-{uuid.uuid4().hex[:8]}"


class Docker:
    tool = ("docker",)

    def __init__(self):
        self._images, self._volumes = [], []

    def build(self, *arguments):
        output_of("docker", "build", "--tag", image := new_name(), *arguments)
        self._images.append(image)
        return image

    def config(self, image):
        return json.loads(output_of("docker", "image", "inspect", image))[0]["Config"]

    def new_volume(self, image, path):
        self._volumes.append(new_name())  # Docker makes it at its first use.
        return self._volumes[-1]

    def port_options(self, port):
        return ["--publish", f"127.0.0.1:{port}:{port}"]

    def run_line(self, name, image, options, command):
        entry = ["--entrypoint", command[0]]
        return ["docker", "run", "--name", name, *options, *entry, image, *command[1:]]

    def exec_line(self, name, options, command):
        return ["docker", "exec", name, *command]

    def terminate(self, name, process):
        output_of("docker", "kill", "--signal", "TERM", name)

    def remove(self, name):
        output_of("docker", "rm", "--force", "--volumes", name)

    def close(self):
        for volume in self._volumes:
            output_of("docker", "volume", "rm", "--force", volume)
        for image in reversed(self._images):
            output_of("docker", "rmi", image)


class Buildah:
    """It needs no daemon, but its containers share our network and our process ids."""

    def __init__(self, folder):
        self._folder = folder
        store = ("--root", folder / "store", "--runroot", folder / "run")
        self.tool = ("buildah", "--storage-driver", "vfs", *store)

    def build(self, *arguments):
        own = ["--isolation", "chroot", "--format", "docker"]  # OCI's format has no HEALTHCHECK.
        output_of(*self.tool, "build", *own, "--tag", image := new_name(), *arguments)
        return image

    def config(self, image):
        described = json.loads(output_of(*self.tool, "inspect", "--type", "image", image))
        return described["Docker"]["config"]

    def new_volume(self, image, path):
        """As Docker's does, it starts as a copy of the image's folder, with its owner."""
        output_of(*self.tool, "from", "--name", name := new_name(), image)
        root = output_of(*self.tool, "mount", name).strip()
        output_of("cp", "--archive", root + path, volume := self._folder / name)
        self.remove(name)
        return volume

    def port_options(self, port):
        return ["--env", "TOKENMILL_HOST=127.0.0.1"]

    def run_line(self, name, image, options, command):
        output_of(*self.tool, "from", "--name", name, image)
        # Its own mount for the image's VOLUME would now and then hide the one that is given.
        output_of(*self.tool, "config", "--volume", "/data-", name)
        return self.exec_line(name, options, command)

    def exec_line(self, name, options, command):
        return [*self.tool, "run", "--isolation", "chroot", *options, name, "--", *command]

    def terminate(self, name, process):
        """Given the signal itself, buildah would kill the command."""
        below = psutil.Process(process.pid).children(recursive=True)
        next(child for child in below if not child.cmdline()[0].startswith("buildah")).terminate()

    def remove(self, name):
        output_of(*self.tool, "rm", name)

    def close(self):
        output_of(*self.tool, "rmi", "--all", "--force")  # The store is our own.
        output_of("rm", "-r", self._folder)
