"""The APIs that the server speaks. A request goes to the first that claims it."""

from dataclasses import replace

from server import admin
from server.apis.anthropic.dialect import ANTHROPIC
from server.apis.llama.dialect import LLAMA
from server.apis.ollama.dialect import OLLAMA
from server.apis.openai.dialect import OPENAI

OWN = replace(OPENAI, operations=[*OPENAI.operations, *admin.OPERATIONS])
"""The server's own routes speak as OpenAI's do."""
DIALECTS = (ANTHROPIC, OLLAMA, LLAMA, OWN)
