"""The words in which a family says what its models compute.

A name is a tensor's in the checkpoint, less `.weight` or `.bias`, and inside a block less the
block's prefix. The defaults are Llama's. Equal parts are compiled once.
"""

from engines.models.description.attention import (
    Activations,
    Attention,
    CrossAttention,
    DistanceBias,
    Heads,
    Indexer,
    Latent,
    LowRank,
    QueryGrowth,
)
from engines.models.description.basics import (
    Activation,
    LayerNorm,
    Linear,
    Norm,
    QKNorm,
    RMSNorm,
    Slab,
    linear,
)
from engines.models.description.decoder import (
    Block,
    Body,
    Decoder,
    Embedding,
    Head,
    ImageTokens,
    LayerEmbeddings,
    Naming,
    Residual,
    Sum,
    with_attention,
)
from engines.models.description.feed_forward import (
    MLP,
    ClampedSwiGLU,
    ExpertGroups,
    Experts,
    GatedMLP,
    LayerInput,
    Router,
    Unchanged,
)
from engines.models.description.recurrent import (
    Convolution,
    GatedDeltaNet,
    Mamba2,
    ShortConvolution,
    StateHeads,
)
from engines.models.description.streams import (
    STREAMS,
    AltUp,
    Coefficients,
    Correction,
    NGramHashes,
    NGramInput,
    NGrams,
    Prediction,
    StreamMix,
)

__all__ = [
    "MLP", "STREAMS", "Activation", "Activations", "AltUp", "Attention", "Block", "Body",
    "ClampedSwiGLU", "Coefficients", "Convolution", "Correction", "CrossAttention", "Decoder",
    "DistanceBias", "Embedding", "ExpertGroups", "Experts", "GatedDeltaNet", "GatedMLP", "Head",
    "Heads", "ImageTokens", "Indexer", "Latent", "LayerEmbeddings", "LayerInput", "LayerNorm",
    "Linear", "LowRank", "Mamba2", "NGramHashes", "NGramInput", "NGrams", "Naming", "Norm",
    "Prediction", "QKNorm", "QueryGrowth", "RMSNorm", "Residual", "Router", "ShortConvolution",
    "Slab", "StateHeads", "StreamMix", "Sum", "Unchanged", "linear", "with_attention",
]  # fmt: skip
