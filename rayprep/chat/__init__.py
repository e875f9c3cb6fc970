"""Conversations: their messages, chat templates, and finding the assistant's replies."""
