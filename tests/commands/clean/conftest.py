from tests.commands.clean.cleaning import corpus_of  # noqa: F401
from tests.tiny import out  # noqa: F401
