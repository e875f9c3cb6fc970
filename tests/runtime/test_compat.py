import re
from pathlib import Path

import rayprep

INTERNALS = re.compile(
    r"ray\._|ray\.experimental|ray\.data\.(_|block)|_internal_|_deep_copy|getLogger\(.ray"
    r"|execution_no_progress_timeout_s|max_consecutive_actor_init_deaths|autoscaling_config"
)


def test_only_compat_uses_the_internals_of_ray():
    package = Path(rayprep.__file__).parent
    users = {path for path in package.rglob("*.py") if INTERNALS.search(path.read_text())}
    assert users == {package / "runtime" / "compat.py"}
