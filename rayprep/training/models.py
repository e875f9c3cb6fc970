"""`check_model` finds out whether a model keeps the documents of a packed row apart."""

import inspect
from typing import Any

from rayprep.arguments import public
from rayprep.errors import require

# The last row differs in its first document. The ids are small, so that any vocabulary has them.
ROWS = [[3, 4, 5, 6, 7, 3], [3, 4, 5, 6, 7, 3], [6, 7, 4, 5, 7, 3]]
POSITIONS = [0, 1, 2, 3, 0, 1]
SECOND_DOCUMENT = 4
ROUNDING = 4  # A difference of this many times the least rounding error may still be one.


@public
def check_model(model: Any, *, flatten: bool = False) -> None:
    """Raise a `RayprepError` if this transformers model would let packed documents see one another.

    It runs the model on a few tokens, so load the model as you will train it, and move it to its device.

    Args:
        model: A causal language model.
        flatten: Whether the batches have only one row, as with the `Loader` option of this name.
            FlashAttention needs that.

    Example:
        >>> from transformers import AutoModelForCausalLM, GPT2Config
        >>> rayprep.check_model(AutoModelForCausalLM.from_config(GPT2Config(n_layer=1, n_embd=12)))
    """
    attention = getattr(getattr(model, "config", None), "_attn_implementation", None) or ""
    require(
        flatten or "flash" not in attention,
        "FlashAttention keeps packed documents apart only in a batch of one row; use a Loader with "
        '`flatten=True`, a batch size of 1, or attn_implementation="sdpa"',
    )
    require(
        not _leaks(model, one_row="flash" in attention),
        f"{type(model).__name__} does not keep the documents of a packed row apart: some of its layers "
        "ignore where the positions restart. To train on joined documents, pass `reset_positions=False`. To "
        "give each document a row of its own, `export` the corpus to Parquet.",
    )


def _leaks(model: Any, *, one_row: bool) -> bool:
    """Put one document after two different ones, and compare its logits."""
    import torch

    takes, weights = inspect.signature(model.forward).parameters, next(model.parameters())
    takes_any = any(it.kind is it.VAR_KEYWORD for it in takes.values())
    if not takes_any and "position_ids" not in takes:
        return True

    def run(ids: Any) -> Any:
        inputs = {"input_ids": ids, "position_ids": ids.new_tensor([POSITIONS] * len(ids)), "labels": ids}
        given = {
            name: it for name, it in (inputs | {"use_cache": False}).items() if takes_any or name in takes
        }
        return model(**given)["logits"]

    rows = torch.tensor(ROWS, device=weights.device)
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            logits = torch.cat([run(ids) for ids in rows.split(1 if one_row else len(rows))])
    finally:
        for module, mode in modes.items():
            module.training = mode
    first, again, other = logits[:, SECOND_DOCUMENT].float()
    # The rows of one batch are rounded alike, even by a mixture of experts. Those of separate calls are not.
    precision = torch.finfo(weights.dtype if one_row else torch.float32).eps
    return bool(
        (first - other).abs().mean() > ROUNDING * ((first - again).abs().mean() + precision * first.std())
    )
