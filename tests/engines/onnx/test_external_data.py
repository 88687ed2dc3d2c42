"""An export's data has whatever names its graph gives it."""

import json
import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from engines.errors import InsufficientMemoryError, UnsupportedModelError
from engines.loading.choice import choose
from engines.loading.model import prepare_model
from engines.memory import Memory
from engines.onnx.export.files import export_files
from engines.options import ModelSpec
from server.config.load import load_config
from server.storage import remove
from tests.exporting import graph_with_data_in, save_traced, tensor_in
from tests.hub import as_the_hub, files_in
from tests.in_process import serving

GRAPH = "onnx/model.onnx"


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    save_traced(folder := tmp_path_factory.mktemp("decoder"))
    graph = onnx.load(folder / GRAPH)
    (folder / "onnx/parts").mkdir()
    onnx.save(graph, folder / GRAPH, save_as_external_data=True, location="parts/weights.bin")
    return folder


@pytest.fixture
def hub(decoder, tmp_path):
    with as_the_hub({"acme/m": files_in(decoder)}, tmp_path / "hub") as server:
        server.files = server.repos["acme/m"]
        yield server


@pytest.fixture
def spec(tmp_path):
    return ModelSpec("acme/m", "acme/m", tmp_path / "converted", context=64)


def test_names_are_found_wherever_a_graph_can_hold_a_tensor(tmp_path):
    def constant(name):
        return helper.make_node("Constant", [], ["out"], value=tensor_in(name), alpha=0.5)

    inlined = tensor_in("stale")
    inlined.data_location = onnx.TensorProto.DEFAULT
    graph = onnx.GraphProto(
        node=[
            constant("a"),
            helper.make_node("If", [], [], then_branch=onnx.GraphProto(node=[constant("b")])),
        ],
        initializer=[tensor_in("./c"), inlined, numpy_helper.from_array(np.ones(999))],
        sparse_initializer=[onnx.SparseTensorProto(values=tensor_in("d/e"))],
    )
    functions = [onnx.FunctionProto(node=[constant("f")])]
    model = onnx.ModelProto(ir_version=10, graph=graph, functions=functions)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    named = ["model.onnx", "a", "b", "c", "d/e", "f"]
    assert export_files(tmp_path, [*named, "stale", "model.onnx_data"], "fp32") == named


def test_a_plan_counts_the_data_before_it_is_downloaded(hub, decoder, spec):
    plan = choose(spec, Memory()).sizing.plan
    assert plan.files == [GRAPH, "onnx/parts/weights.bin"]
    assert not any("weights.bin" in path for path in hub.paths)
    local = choose(ModelSpec("m", decoder, spec.cache_dir), Memory()).sizing.plan
    assert (local.files, local.weight_bytes) == (plan.files, plan.weight_bytes)


@pytest.mark.parametrize("is_bare", [True, False])
def test_a_decoder_is_downloaded_with_its_data(hub, spec, monkeypatch, is_bare):
    if not is_bare:
        monkeypatch.setattr("engines.onnx.export.loader._BARE_GRAPH_BYTES", 0)
    with serving("acme/m", cache_dir=spec.cache_dir) as server:
        assert server.chat().usage.completion_tokens


def test_data_that_only_a_large_graph_tells_of_must_fit_too(hub, spec, monkeypatch):
    monkeypatch.setattr("engines.onnx.export.loader._BARE_GRAPH_BYTES", 0)
    hub.files["onnx/parts/weights.bin"] = bytes(20 * 10**6)
    with pytest.raises(InsufficientMemoryError):
        prepare_model(spec, Memory(10 * 10**6))
    assert not any("weights.bin" in path for path in hub.paths)


@pytest.mark.parametrize("location", ["absent", "../../outside", "/outside"])
def test_data_that_the_model_lacks_is_named(hub, spec, location):
    hub.files[GRAPH] = graph_with_data_in(location)
    with pytest.raises(UnsupportedModelError, match=r"(absent|outside)', which is none of its"):
        prepare_model(spec, Memory())


def test_an_encoder_is_downloaded_with_a_constants_data(hub, spec, tmp_path):
    config = json.loads(hub.files["config.json"])
    table = np.ones((config["vocab_size"], config["hidden_size"]), np.float32)
    nodes = [
        helper.make_node("Constant", [], ["table"], value=numpy_helper.from_array(table, "C_7")),
        helper.make_node("Gather", ["table", "input_ids"], ["states"]),
    ]
    ids = helper.make_tensor_value_info("input_ids", onnx.TensorProto.INT64, ["b", "t"])
    states = helper.make_tensor_value_info("states", onnx.TensorProto.FLOAT, ["b", "t", "h"])
    graph = helper.make_graph(nodes, "encoder", [ids], [states])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    (export := tmp_path / "export/onnx").mkdir(parents=True)
    apart = {"all_tensors_to_one_file": False, "convert_attribute": True}
    onnx.save(model, export / "model.onnx", save_as_external_data=True, **apart)
    hub.files |= files_in(export.parent)
    assert "onnx/C_7" in hub.files
    config = "models: {acme/m: {embedding: {pooling: mean, normalize: false}}}"
    with serving(config=config, cache_dir=spec.cache_dir) as server:
        [row] = server.client.embeddings.create(model="acme/m", input="Hello").data
    assert row.embedding == pytest.approx(table[0])


def test_removing_a_dtype_takes_its_data_but_not_anothers(hub, spec, tmp_path):
    hub.files |= {
        GRAPH: graph_with_data_in("own", "shared"),
        "onnx/model_q4.onnx": graph_with_data_in("shared"),
        "onnx/own": b"own",
        "onnx/shared": b"shared",
    }
    flags = {"cache_dir": str(spec.cache_dir)}
    config = load_config(["acme/m|fp32", "acme/m|q4"], flags, os.devnull)
    for variant in config.models:
        prepare_model(variant, Memory())
    list(remove(config, config.models[:1]))
    left = tmp_path.glob("hub/*/snapshots/*/onnx/*")
    assert sorted(file.name for file in left) == ["model_q4.onnx", "shared"]
