"""`info`, `show`, `verify` and `report`: looking at a corpus without changing it.

- The *counts* say how often each token id occurs.
- The *survey* is one pass over the indexes that collects the documents' lengths.
- A *fit* says how much padding and cutting those lengths cause at one sequence length.
"""

from typing import Annotated

from rayprep.declarations import Help
from rayprep.options import PathLike

Page = Annotated[PathLike, Help("The HTML file to write, as a path or a URI.", "PATH")]
