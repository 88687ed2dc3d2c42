"""Ministral 8B: a Mistral in which only some layers have a window."""

from engines.models.families.mistral import Config

__all__ = ["Config"]
