"""Fields to which OpenAI, vLLM or llama-server gives an effect, and that we do not enforce."""

from typing import Any

from server.core.validation import unbuilt_fields as _fields

_EMPTY: tuple[Any, ...] = ("", [], {})
_USE_SCHEMA = "Use 'response_format' or 'structured_outputs'."

PROMPT_FIELDS = {
    **_fields("documents generation_prompt", *_EMPTY),
    **_fields("mm_processor_kwargs media_io_kwargs image_data", *_EMPTY),
    **_fields("truncation_side", "left"),
}

REQUEST_FIELDS = {
    # Tools, reasoning and other kinds of output
    **_fields("modalities", ["text"]),
    **_fields("audio moderation"),
    **_fields("reasoning_format", "auto", "deepseek"),
    **_fields("include_reasoning", True),
    **_fields("web_search_options"),
    # Constraints
    **_fields("structural_tag", remedy=_USE_SCHEMA),
    **_fields("guided_whitespace_pattern"),
    **_fields("grammar_triggers", []),
    **_fields("grammar_lazy", False),
    **_fields("allowed_token_ids bad_words logits_processors", [], remedy="Use 'logit_bias'."),
    # The prompt
    **PROMPT_FIELDS,
    **_fields("echo", False),
    **_fields("n_keep n_discard", 0),
    # Where a reply ends
    **_fields("n_indent", 0),
    **_fields("t_max_predict_ms", 0, -1),
    **_fields("include_stop_str_in_output", False),
    **_fields("repetition_detection"),
    # Sampling
    **_fields("n_cmpl best_of", 1, remedy="Use 'n'."),
    **_fields("tfs_z length_penalty", 1),
    **_fields("use_beam_search", False),
    **_fields("lora vllm_xargs kv_transfer_params speculative", *_EMPTY),
    **_fields("speculative.n_max speculative.n_min speculative.p_min"),
    # What a reply holds
    **_fields("n_probs", 0, remedy="Use 'logprobs' and 'top_logprobs'."),
    **_fields("prompt_logprobs logprob_token_ids response_fields preserved_tokens", []),
    **_fields("skip_special_tokens spaces_between_special_tokens", True),
    **_fields("return_token_ids return_tokens_as_token_ids return_tokens", False),
    **_fields("post_sampling_probs", False),
    # Scheduling and the cache
    **_fields("priority n_cache_reuse", 0),
    **_fields("id_slot", -1),
    **_fields("cache_prompt", True),
    **_fields("cache_salt"),
}

COMPLETION_FIELDS = {
    **{key: value for key, value in REQUEST_FIELDS.items() if key != "echo"},
    **_fields("functions function_call", [], "none", "auto", remedy="Use /v1/chat/completions."),
    **_fields("reasoning thinking thinking_token_budget thinking_budget_tokens"),
    **_fields("reasoning_budget reasoning_budget_tokens", -1, remedy="Use /completion."),
    **_fields("prompt_embeds", ""),
    **_fields("images", [], remedy="Use /v1/chat/completions."),
    **_fields("truncate_prompt_tokens truncation_side", remedy="Shorten the prompt."),
    **_fields("n_probs prompt_logprobs", 0, remedy="Use 'logprobs', with 'echo' for the prompt's."),
}

RESPONSE_FIELDS = {
    **REQUEST_FIELDS,
    **_fields("background timings_per_token return_progress", False),
    **_fields("conversation", remedy="Use 'previous_response_id'."),
    **_fields("prompt context_management", []),
    **_fields(
        "functions function_call", [], "none", "auto", remedy="Use 'tools' and 'tool_choice'."
    ),
    **_fields("messages", remedy="Use 'input'."),
    **_fields("response_format", remedy="Use 'text.format'."),
}

EMBEDDING_FIELDS = {
    **_fields("truncation_side", "right"),
    **_fields("normalize embd_normalize", remedy="Set it in the model's entry in config.yaml."),
    **_fields("add_special_tokens", True),
}

STRUCTURED_OUTPUT_FIELDS = {
    **_fields("structural_tag whitespace_pattern"),
    **_fields("disable_any_whitespace disable_additional_properties", False),
}

STREAM_OPTION_FIELDS = _fields("continuous_usage_stats include_obfuscation", False)
