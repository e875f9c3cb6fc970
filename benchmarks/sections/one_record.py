"""Compare the second run of a one-record job with only loading the tokenizer in a new process."""

from benchmarks.bench import Bench, Contender
from benchmarks.download import NOT_BPE
from benchmarks.measure import python
from benchmarks.report import Ratio, label, show_header, show_row

# Importing torch would add seconds to the baseline, and so flatter rayprep.
LOAD = """
import sys
sys.modules["torch"] = None
from transformers import AutoTokenizer
AutoTokenizer.from_pretrained(sys.argv[1])
"""


def compare(bench: Bench) -> list[Ratio]:
    ratios = []
    show_header("A one-record job, second run, seconds", "rayprep", "AutoTokenizer")
    for tokenizer in [*bench.bpe_tokenizers, *NOT_BPE]:
        contenders = {
            "rayprep": bench.rayprep(bench.inputs.one_record.folder, tokenizer=tokenizer),
            "AutoTokenizer": Contender(python("-c", LOAD, tokenizer)),
        }
        ours, theirs = (cost.seconds for cost in bench.run(contenders, bench.effort.rounds)[0].values())
        show_row(label(tokenizer), ours, theirs)
        figure = f"Time of one record with {label(tokenizer)}, against AutoTokenizer"
        ratios.append(Ratio(figure, ours / theirs, at_most=1))
    return ratios
