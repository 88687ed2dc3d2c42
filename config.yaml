# Tokenmill's settings, at their defaults. See docs/configuration.md.
#
# The file is looked for at --config, else $TOKENMILL_CONFIG, else ./config.yaml,
# else ~/.config/tokenmill/config.yaml. Flags beat environment variables
# (TOKENMILL_PORT and so on), which beat this file.

version: 1                # the format of this file

host: 127.0.0.1           # 0.0.0.0 lets in other machines: set api_keys too
port: 8000
allowed_hosts: []         # names this server is reached by, besides loopback ones
allowed_origins: []       # web pages that may call it, such as https://chat.example.com
api_keys: []              # with any, every request needs one
admin_keys: []            # with any, loading and unloading need one
allow_pull_and_delete: false   # through Ollama's API, for models on Hugging Face
log_format: text          # text or json
shutdown_time: 30s        # how long replies may go on after SIGTERM
keep_alive_time: 15s      # between the comments that keep a waiting stream open

# What one request may ask for. docs/operations.md explains each limit.
max_body_size: 16MiB
max_json_depth: 128
max_json_values: 400000
max_messages: 10000
max_inputs: 2048
max_tools: 512
max_images: 64
max_image_pixels: 52000000
max_documents: 64
max_document_size: 32MiB
max_document_time: 5s
max_file_size: 512MiB
max_audio_size: 1GiB
max_audio_time: 4h
max_choices: 16
max_stops: 32
max_top_logprobs: 20
max_echoed_logprobs: 1000000
max_stall_time: 60s

max_memory: auto          # for all models together, such as 8GB; auto is whatever is free
kv_cache_memory: auto     # the most of it that caches take; auto is 1/4 of free memory
# cache_dir: ~/.cache/tokenmill   # where converted models are kept
# data_dir: ~/.local/share/tokenmill   # where files, batches and responses are stored
max_data_size: 4GiB
keep_data_time: 30d       # or never, for no expiry
# prefix_cache_dir: ~/.cache/tokenmill   # with both, long prompts outlast an unload or a restart
# prefix_cache_size: 10GB

# Defaults for every model. A model's entry can set each of these for itself.
engine: auto              # auto, native, onnx, onnx-export or torch
dtype: auto               # auto, q8, q6, q5, q4, q3, fp32, fp16, bf16; docs/models.md has the rest
kv_cache_dtype: auto      # on the native engine: auto, q8 or fp16
arithmetic: auto          # on the native engine: auto, fast or careful
repacked_copy: true       # false repacks a GGUF file at each load, and keeps no copy on disk
device: auto              # for torch: auto, cpu, cuda, cuda:1 or mps
providers: [CPUExecutionProvider]   # ONNX Runtime's, for ready-made exports
max_image_tokens: auto    # for one image; auto is the model's own, or 1024 for Qwen, Mistral 3 and Muse Glimmer
images: true              # false leaves a model's vision encoder out, and saves its memory
truncation: disabled      # auto cuts what is too long, for requests that do not say
threads: auto             # auto is one for each performance core
context: auto             # most tokens in a prompt and its reply; auto is the model's own
max_sequences: 16         # replies written at once; more wait their turn
max_queue_length: 256     # requests that may wait; more get a 429
max_queue_time: 10m
max_schema_size: 1MiB
max_compile_time: 5s
drafting: true            # check guessed tokens several at a time; changes only the speed
preload: auto             # load at start: true, false, or auto for the first model only
idle_time: never          # unload after this long without a request, such as 15m
tool_format: auto         # auto, or one of the formats in docs/tools.md
schema_in_prompt: auto    # show the model a request's JSON schema: auto, true or false
# chat_template: ./chat.jinja   # Jinja, or its file, in place of the model's own template

# Served name -> source and options.
models:
  HuggingFaceTB/SmolLM2-360M-Instruct:
    source: HuggingFaceTB/SmolLM2-360M-Instruct

  # small:
  #   source: HuggingFaceTB/SmolLM2-135M-Instruct
  #   revision: main
  #   aliases: [gpt-4o-mini]     # ["*"] takes any name that is not served
  #   dtype: fp32
  #   context: 2048
  #   sampling: {temperature: 0.3}
  #   tokenizer: {file: tokenizer.json, add_bos_token: false}
  #   trust_remote_code: false
  #   allow_pickle: false

  # large:
  #   source: HuggingFaceTB/SmolLM2-1.7B-Instruct
  #   system: Answer briefly.    # where a request has no system message
  #   draft: small               # a drafter or a small model; changes only the speed

  # text-embedding-3-small:
  #   source: Xenova/all-MiniLM-L6-v2
  #   embedding: {pooling: mean, normalize: true}   # where the model's files do not say

  # rerank: cross-encoder/ms-marco-MiniLM-L6-v2

  # mine: ./models/my-fine-tune   # a folder, relative to this file
