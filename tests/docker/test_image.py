"""The Dockerfile's image, run as the docs say."""

import os
from types import SimpleNamespace

import pytest

from server import page
from tests.docker.image import free_port
from tests.live import SMOL

QUESTION = "What is the capital of France?"
NOTES = b"Kept in the volume."
END_OF_TURN = "2"  # SmolLM2's token.


def serving_smol(image, volume, *options):
    port = free_port()
    return image.serving(SMOL, "--port", str(port), port=port, volume=volume, options=options)


def large_files(image, container):
    """A file that was fetched or converted again would have another inode and time."""
    found = container.run("find", image.data, "-size", "+20M", "-printf", r"%p %i %T@\n")
    return sorted(found.stdout.splitlines())


@pytest.fixture(scope="module")
def first(image):
    """What a first container, on an empty volume, did and left."""
    volume = image.new_volume()
    with serving_smol(image, volume) as container:
        client = container.client
        left = SimpleNamespace(
            volume=volume,
            reply=container.text(QUESTION),
            response=client.responses.create(model=SMOL, input=QUESTION, max_output_tokens=16),
            file=client.files.create(file=("notes.txt", NOTES), purpose="user_data"),
            weights=large_files(image, container),
        )
        container.terminate()
        assert container.process.wait(120) == 0, container.log
    return left


class TestAfterARestart:
    @pytest.fixture(scope="class")
    @staticmethod
    def container(image, first):
        with serving_smol(image, first.volume, "--env", "HF_HUB_OFFLINE=1") as container:
            yield container

    def test_it_chats_as_before(self, container, first):
        assert "Paris" in first.reply
        assert container.text(QUESTION) == first.reply

    def test_the_download_and_its_conversion_come_from_the_volume(self, container, first, image):
        assert {line.split("/")[2] for line in first.weights} == {"huggingface", "converted"}
        assert large_files(image, container) == first.weights

    def test_a_response_and_a_file_are_still_stored(self, container, first):
        assert container.client.responses.retrieve(first.response.id) == first.response
        assert container.client.files.content(first.file.id).content == NOTES

    def test_it_writes_as_user_10001(self, container, image):
        owners = container.run("find", image.data, "-type", "f", "-printf", r"%U\n")
        assert set(owners.stdout.split()) == {"10001"}

    def test_the_health_check_finds_the_port_of_the_flag(self, container, image):
        check = container.run(*image.health_check)
        assert check.returncode == 0, check.stderr

    def test_it_serves_every_file_of_the_page(self, container):
        for path, file in page.FILES.items():
            assert container.http.get(path).content == file.read_bytes(), path


def test_the_health_check_fails_without_a_server(image):
    with image.started(["sh", "-c", "echo started; sleep 300"]) as container:
        container.wait_for("started")
        check = container.run(*image.health_check)
        assert (check.returncode, "Traceback" in check.stderr) == (1, True)  # Not the tool's 1.


def test_sigterm_lets_a_stream_finish(image, first):
    with serving_smol(image, first.volume) as container:
        chunks = container.chat(max_tokens=200, logit_bias={END_OF_TURN: -100}, stream=True)
        next(chunk for chunk in chunks if chunk.choices[0].delta.content)
        container.terminate()
        assert list(chunks)[-1].choices[0].finish_reason == "length"
        assert container.process.wait(120) == 0, container.log
        assert "route=/v1/chat/completions" in container.log.partition("Stopping.")[2]


def test_a_mounted_config_and_a_folder_of_another_user(image, tiny_folder, tmp_path):
    port, user = free_port(), os.getuid() or 12345
    (config := tmp_path / "config.yaml").write_text(f"port: {port}\nmodels: {{mine: /model}}")
    (data := tmp_path / "data").mkdir()
    for path in (data, tiny_folder, *tiny_folder.iterdir()):
        os.chown(path, user, -1)
    options = ["--user", str(user), "--volume", f"{tiny_folder}:/model:ro"]
    options += ["--volume", f"{config}:{image.config['WorkingDir']}/config.yaml:ro"]
    with image.serving(port=port, volume=data, options=options) as container:
        assert container.chat(model="mine").usage.completion_tokens
        assert container.run(*image.health_check).returncode == 0
    assert any((data / "converted").iterdir())


def test_it_listens_beyond_its_container_and_keeps_no_setting_of_the_build(image):
    """Under buildah the other tests override the host."""
    assert "TOKENMILL_HOST=0.0.0.0" in image.config["Env"]
    assert not [own for own in image.config["Env"] if "proxy" in own.lower() or "PIP_" in own]
