"""From a record to a document: text, ready-made ids, a completion or a conversation."""
