# Tokenmill with Open WebUI beside it: `docker compose up`, then open http://127.0.0.1:3000.
# The first account made there is the admin's. Make it before you publish a port more widely.

services:
  tokenmill:
    build: .
    restart: unless-stopped
    environment:
      HF_TOKEN:  # Yours, if you have set one, for gated models.
    ports:
      - 127.0.0.1:8000:8000  # It asks for no key.
    volumes:
      - tokenmill:/data
    configs:
      - source: tokenmill
        target: /home/tokenmill/config.yaml
    stop_grace_period: 40s  # Replies get shutdown_time, 30 s, to end.
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  open-webui:
    image: ghcr.io/open-webui/open-webui:v0.12.4
    restart: unless-stopped
    depends_on:
      tokenmill:
        condition: service_healthy
    ports:
      - 127.0.0.1:3000:8080
    volumes:
      - open-webui:/app/backend/data
    # After its first start, it takes most of these from its admin settings.
    environment:
      ENABLE_OLLAMA_API: "false"
      OPENAI_API_BASE_URL: &api http://tokenmill:8000/v1
      OPENAI_API_KEY: none
      DEFAULT_MODELS: chat
      # Without their own URLs, files and speech would go to OpenAI.
      RAG_EMBEDDING_ENGINE: openai
      RAG_EMBEDDING_MODEL: embed
      RAG_OPENAI_API_BASE_URL: *api
      AUDIO_STT_ENGINE: openai
      AUDIO_STT_MODEL: whisper-1
      AUDIO_STT_OPENAI_API_BASE_URL: *api
      # The browser reads aloud. For Piper (GPL), build with EXTRAS=speech, add the model
      # rhasspy/piper-voices below, and set AUDIO_TTS_ENGINE to openai.
      AUDIO_TTS_OPENAI_API_BASE_URL: *api
      BYPASS_PYDUB_PREPROCESSING: "true"
      # For small models: its tools add 7,000 tokens to each chat, and its examples get copied.
      DEFAULT_MODEL_METADATA: '{"capabilities": {"builtin_tools": false}}'
      RAG_TEMPLATE: "Answer from this text: {{CONTEXT}}"
      ENABLE_RETRIEVAL_QUERY_GENERATION: "false"
      # By default any web page may call it, and so sign up first.
      CORS_ALLOW_ORIGIN: http://127.0.0.1:3000;http://localhost:3000
      # No telemetry, update checks or downloads of its own.
      OFFLINE_MODE: "true"
      ENABLE_VERSION_UPDATE_CHECK: "false"
      ENABLE_COMMUNITY_SHARING: "false"
      ANONYMIZED_TELEMETRY: "false"
      DO_NOT_TRACK: "1"
      SCARF_NO_ANALYTICS: "true"

configs:
  tokenmill:
    # The first is downloaded at the start, the others when they are first used.
    content: |
      models:
        chat: HuggingFaceTB/SmolLM2-360M-Instruct
        embed: sentence-transformers/all-MiniLM-L6-v2
        ears: openai/whisper-tiny

volumes:
  tokenmill:
  open-webui:
