"""From what an operator named to a model's files: here, in Ollama's store, or on the Hub."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from engines.errors import NoSuchSourceError, UnsupportedModelError
from engines.files import hub
from engines.files.model_files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, ModelFiles
from engines.files.voices import SETTINGS_SUFFIX, VoiceFiles, voice_files
from engines.gguf import ollama
from engines.gguf.files import GgufFiles, parts_of
from engines.gguf.header import MAGIC
from engines.gguf.metadata import drafting_layers
from engines.gguf.pick import drafter_for, has_only_gguf, pick, projector_for, whole_set
from engines.options import ModelSpec, split_dtype
from engines.system.files import is_written_as_path, with_room
from tokenizers_ext.files import NAMED_TEMPLATES

_ADD_ONE = "Add one of these to its name, after a colon"
_HUB_HOST = re.compile(r"\A(?:https://)?(?:hf|huggingface)\.co/(?=[^/]+/)")
_HUB_TAG = re.compile(r"\A(\w[\w.-]*/[\w.-]+:)([\w.-]+)")
_HUB_NAME = re.compile(r"([^:]*)(?::(.+))?", re.DOTALL)


def plain_name(name: str) -> str:
    """`hf.co/owner/name:Q8_0` and `owner/name:q8_0` are one model."""
    return _HUB_TAG.sub(lambda found: found[1] + found[2].lower(), _HUB_HOST.sub("", name))


def split_hub_name(source: str) -> tuple[str, str | None]:
    """The repository, and any quantization."""
    match = _HUB_NAME.fullmatch(_HUB_HOST.sub("", source))
    return (match[1], match[2]) if match else (source, None)


def is_hub_name(source: str | Path) -> bool:
    """With its owner, and so not to be taken for anything on this machine."""
    if isinstance(source, Path):
        return False
    repo, quantization = split_hub_name(split_dtype(source)[0])
    is_plain = bool(re.fullmatch(r"[\w.-]*", quantization or "", re.ASCII))
    return is_plain and "/" in repo and hub.is_id(repo) and not in_ollama(source)


def in_ollama(source: str) -> Path | None:
    """Its manifest. `owner/name`, with no tag, is always the Hub's."""
    return ollama.manifest_of(source) if ":" in source or source.count("/") != 1 else None


def is_gguf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".gguf" or file.read(len(MAGIC)) == MAGIC


def check_name(source: str | Path) -> None:
    """Refuse what is plainly no model, without the network."""
    if isinstance(source, Path):
        if source.is_file() and not (is_gguf(source) or _local_voice(source)):
            beside = f", and has no {source.name}.json beside it, as a Piper voice would"
            problem = "that is no GGUF file" + beside * (source.suffix == ".onnx")
            raise NoSuchSourceError(f"{problem}. Name the folder of the model's files")
        if not source.exists():
            kind = "file" if source.suffix.lower() == ".gguf" else "folder"
            raise NoSuchSourceError(f"there is no {kind} {source}. Check the path")
        _local(source)
    elif not in_ollama(source):
        repo, quantization = split_hub_name(source)
        is_like_an_id = repo.count("/") == 1 and not Path(repo).parent.is_dir()
        if repo.lower().endswith(".gguf") and not is_like_an_id:
            raise NoSuchSourceError(f"there is no file {source}. Check the path")
        if quantization and "/" not in repo:
            held = ", ".join(ollama.names()) or f"nothing readable in {ollama.stores()[0]}"
            raise NoSuchSourceError(
                f"Ollama's store has no such model; it holds {held}. Run `ollama pull {source}`, "
                "set OLLAMA_MODELS, or give a Hugging Face id such as owner/name-GGUF:Q4_K_M"
            )
        hub.check_id(repo)


def locate(
    source: str | Path, revision: str | None = None, adapter: str | Path | None = None
) -> ModelFiles:
    files = _files_of(source, revision)
    if _is_peft(files):
        files = _base_of(files)
    if adapter is None:
        return files
    if files.adapter:
        raise UnsupportedModelError("it has an adapter of its own, and only one can be merged")
    try:
        own = _files_of(adapter, None)
    except (NoSuchSourceError, UnsupportedModelError) as error:
        raise type(error)(f"its adapter, {adapter}, cannot be used: {error}") from error
    return replace(files, adapter=own)


def with_projector(files: ModelFiles, spec: ModelSpec) -> ModelFiles:
    """A GGUF model with its mmproj file: the one that its entry names, or one that lies by it."""
    if not isinstance(files, GgufFiles):
        if spec.mmproj:
            raise UnsupportedModelError("only a GGUF model takes an mmproj. Remove it")
        return files
    if not spec.images:
        return replace(files, projector=None)
    if files.projector and not spec.mmproj:
        return files
    if isinstance(path := spec.mmproj, Path) and path.is_file():
        return replace(files, projector=GgufFiles(path.parent, {path.name: path.stat().st_size}))
    sizes = _beside(files)
    if not path:
        own = projector_for(sizes, next(iter(files.sizes)), is_its_own=bool(files.repo))
    elif str(path) in sizes:
        own = {str(path): sizes[str(path)]}
    else:
        raise UnsupportedModelError(f"there is no file {path}, which is its mmproj. Check the path")
    return replace(files, projector=GgufFiles(files.folder, own, files.repo) if own else None)


def with_drafter(files: ModelFiles, spec: ModelSpec, *, is_pull: bool) -> ModelFiles:
    """With the drafter that `draft` names. With no `draft`, a GGUF model takes one beside it."""
    if not spec.drafting:
        return files
    if named := spec.draft:
        own = locate(named.source, named.revision)
        return replace(files, drafter=own) if own.is_drafter else files
    if not isinstance(files, GgufFiles) or drafting_layers(files.tensors):
        return files
    found = drafter_for(_beside(files), next(iter(files.sizes)), is_its_own=bool(files.repo))
    own = GgufFiles(files.folder, found, files.repo)
    # A model that is here loads with no network.
    is_wanted = found and (
        own.is_fetched or is_pull or not all(map(files.has_outline, files.sizes))
    )
    return replace(files, drafter=own) if is_wanted else files


def _beside(files: GgufFiles) -> Mapping[str, int]:
    listed = files.repo and hub.file_sizes(files.repo, files.folder.name)
    return listed or {f.name: f.stat().st_size for f in files.folder.glob("*.gguf") if f.is_file()}


def _files_of(source: str | Path, revision: str | None) -> ModelFiles:
    check_name(source)
    if isinstance(source, Path):
        return _local(source)
    if manifest := in_ollama(source):
        return ollama.model_in(manifest, source)
    repo, quantization = split_hub_name(source)
    folder = with_room(hub.snapshot(repo, revision))
    sizes = hub.file_sizes(repo, folder.name) or _sizes_in(folder)
    if voices := voice_files(sizes, quantization):
        return VoiceFiles(folder, voices, repo, revision)
    if gguf := picked_in_hub(sizes, quantization):
        return GgufFiles(folder, gguf, repo, revision, hub_identity(repo, gguf))
    return _with_config(ModelFiles(folder, sizes, repo, revision))


def picked_in_hub(sizes: Mapping[str, int], tag: str | None) -> dict[str, int]:
    """A quantization's files, or a voice's. Empty if the name means the repository's others."""
    if tag and (voice := voice_files(sizes, tag)):
        return voice
    return pick(sizes, tag, _ADD_ONE) if tag or has_only_gguf(sizes) else {}


def hub_identity(repo: str, gguf: Mapping[str, int]) -> str:
    """The same however the quantization was spelled."""
    return f"{repo}:{min(gguf)}" if gguf else repo


def _local(source: Path) -> ModelFiles:
    identity = str(source.resolve())
    if voice := _local_voice(source):
        return VoiceFiles(source.parent, voice, identity=identity)
    if source.is_file():  # A link keeps its name, which says whether it is a part.
        found = filter(Path.is_file, map(source.with_name, parts_of(source.name)))
        sizes = whole_set({file.name: file.stat().st_size for file in found}, source.name)
        return GgufFiles(source.parent, sizes, identity=identity)
    if has_only_gguf(sizes := _sizes_in(source)):
        return GgufFiles(source, pick(sizes, None, "Name the file of one"), identity=identity)
    if voices := voice_files(sizes, None):
        return VoiceFiles(source.resolve(), voices)
    return _with_config(ModelFiles(source.resolve(), sizes))


def _local_voice(graph: Path) -> dict[str, int]:
    both = filter(Path.is_file, (graph, Path(f"{graph}{SETTINGS_SUFFIX}")))
    return voice_files({file.name: file.stat().st_size for file in both}, None)


def _with_config(files: ModelFiles) -> ModelFiles:
    if "config.json" in files.sizes or _is_peft(files):
        return files
    raise UnsupportedModelError(
        "it has no config.json. Name a model in transformers' layout, or a GGUF file"
    )


def _is_peft(files: ModelFiles) -> bool:
    """A folder that has the whole model too is served as that."""
    names = files.sizes.keys() - {ADAPTER_WEIGHTS}
    is_whole = "config.json" in names and any(name.endswith(".safetensors") for name in names)
    return ADAPTER_CONFIG in names and not is_whole


def _base_of(adapter: ModelFiles) -> ModelFiles:
    stated = adapter.read_json(ADAPTER_CONFIG)
    remedy = "Give the base model as an entry's source in config.yaml, and this as its adapter"
    if not isinstance(name := stated.get("base_model_name_or_path"), str) or not name:
        raise UnsupportedModelError(f"its {ADAPTER_CONFIG} names no base model. {remedy}")
    # Only an adapter on this machine may point at other files here.
    is_path = not adapter.repo and (is_written_as_path(name) or Path(name).exists())
    try:
        base = _files_of(Path(name).absolute() if is_path else name, stated.get("revision"))
    except NoSuchSourceError as error:
        raise NoSuchSourceError(f"its base model, {name}, cannot be found. {remedy}") from error
    if _is_peft(base):
        raise UnsupportedModelError(f"its base model is an adapter too. {remedy}")
    return replace(base, adapter=adapter, identity=adapter.origin, revision=adapter.revision)


def _sizes_in(folder: Path) -> dict[str, int]:
    patterns = ["*", "onnx/**/*", f"{NAMED_TEMPLATES}/*", "*_Pooling/*", "*_Dense/*"]
    if any(folder.glob("*.onnx")):  # A graph's data may be in any folder below it.
        patterns.append("[!.]*/**/*")
    found = (file for pattern in patterns for file in folder.glob(pattern))
    files = filter(Path.is_file, found)
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}
