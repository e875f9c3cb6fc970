from tests.tiny import out, shards, texts  # noqa: F401
