"""Conversations to prompts, through the model's own templates."""
