from tests.s3 import prefix, store  # noqa: F401
