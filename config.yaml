# Tokenmill's settings, at their defaults. docs/configuration.md explains each one.
#
# The file is looked for at --config, else $TOKENMILL_CONFIG, else ./config.yaml,
# else ~/.config/tokenmill/config.yaml. Flags beat environment variables
# (TOKENMILL_PORT and so on), which beat this file.

version: 1                # the format of this file

host: 127.0.0.1           # 0.0.0.0 lets in other machines, with no key asked
port: 8000
allowed_hosts: []         # names this server is reached by, besides loopback ones
allowed_origins: []       # web pages that may call it, such as https://chat.example.com

kv_cache_memory: auto     # for all models together, such as 2GB; auto is 1/4 of free memory
# cache_dir: ~/.cache/tokenmill   # where converted models are kept

# Defaults for every model. A model's entry can set each of these for itself.
engine: auto              # auto or onnx
dtype: auto               # auto (which is q8), q8, q4 or fp32
threads: auto             # auto is one for each physical core
context: auto             # most tokens in a prompt and its reply; auto is the model's own
max_sequences: 16         # replies written at once; more wait their turn

# Served name -> source and options. The first loads at start, the others on first use.
models:
  HuggingFaceTB/SmolLM2-360M-Instruct:
    source: HuggingFaceTB/SmolLM2-360M-Instruct

  # small:
  #   source: HuggingFaceTB/SmolLM2-135M-Instruct
  #   dtype: fp32
  #   context: 2048

  # mine: ./models/my-fine-tune   # a folder, relative to this file
