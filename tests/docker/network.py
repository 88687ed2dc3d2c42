"""Options that pass on this machine's way to PyPI and Hugging Face. None stays in the image."""

import os

_PROXIES = [
    spell(f"{kind}_proxy") for kind in ("http", "https", "no") for spell in (str, str.upper)
]
_HUB = ["HF_ENDPOINT", "HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT"]


def _passed(flag, names):
    return [f"{flag}={name}={os.environ[name]}" for name in names if name in os.environ]


def _certificates(*names):
    return next(filter(None, map(os.environ.get, [*names, "SSL_CERT_FILE"])), None)


def build_options():
    options = _passed("--build-arg", [*_PROXIES, "PIP_INDEX_URL"])
    if file := _certificates("PIP_CERT", "REQUESTS_CA_BUNDLE"):
        options += ["--secret", f"id=certificates,src={file}"]
    return options


def run_options():
    options = _passed("--env", [*_PROXIES, *_HUB])
    if file := _certificates():
        options += ["--volume", f"{file}:/certificates:ro", "--env", "SSL_CERT_FILE=/certificates"]
    return options
