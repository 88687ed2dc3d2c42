"""What the tests of calls' arguments share."""

from hypothesis import strategies as st

from constraints.specs import Tool, Tools
from constraints.tools.formats import FORMATS
from tests.constraints.test_json_schema import DIGIT, record

TEXT = {"type": "string"}
NOTATIONS = ["hermes", "qwen-xml", "glm", "gemma4", "lfm2"]
ANY_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-99, 99)
    | st.just(-1.5e-07)
    | st.text("a水'\"\\\n<|{,:)"),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["k", "None"]), inner)
    ),
    max_leaves=5,
)
POINT = record(x=DIGIT, y=DIGIT) | {"required": ["x", "y"]}


def form_for(bench, family, schema, **options):
    tool = Tool("f", schema, options.pop("strict", True), options.pop("input", None))
    return bench.compiler.compile(None, Tools(FORMATS[family], [tool], **options))


def takes(bench, form, arguments, family="hermes"):
    return bench.accepts(form, FORMATS[family].write([("f", arguments)]))


def of(member, **rest):
    return {"type": "object", "properties": {"a": member, "n": DIGIT}} | rest


# A broken schema, arguments that it is meant to take, some that it is not, and what is named.
