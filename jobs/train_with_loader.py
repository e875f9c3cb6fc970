"""Train a causal language model on a stored corpus with a plain data-parallel loop.

    torchrun --nproc-per-node 2 jobs/train_with_loader.py tokens/ --model HuggingFaceTB/SmolLM2-135M -o run/

Run it again to resume from the last checkpoint, with any batch size and number of ranks.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM

import rayprep


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--model", required=True)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder that all ranks see")
    parser.add_argument("--seq-len", type=int, default=1024)
    parser.add_argument("--batch-size", type=int, default=8, help="rows for each rank")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    parser.add_argument("--save-every", type=int, default=500, help="steps between checkpoints")
    return parser.parse_args()


def train_step(model: torch.nn.Module, optimizer: torch.optim.Optimizer, batch: dict[str, Any]) -> float:
    """Update the model on the mean loss over all ranks' labels. A rank with only padding adds nothing."""
    num_labels = (batch["labels"] != -100).sum()
    dist.all_reduce(num_labels)
    loss = model(**batch, num_items_in_batch=num_labels.clamp(min=1)).loss
    # DistributedDataParallel averages the ranks' gradients, but this loss needs their sum.
    (loss * dist.get_world_size()).backward()
    optimizer.step()
    optimizer.zero_grad()
    loss = loss.detach()
    dist.all_reduce(loss)
    return loss.item()


def save(parts: dict[str, Any], checkpoint: Path) -> None:
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    draft = checkpoint.with_suffix(".tmp")
    torch.save({name: part.state_dict() for name, part in parts.items()}, draft)
    draft.replace(checkpoint)


def train(args: argparse.Namespace, device: torch.device) -> None:
    rows = rayprep.PackedDataset(args.corpus, seq_len=args.seq_len)
    loader = rayprep.Loader(rows, batch_size=args.batch_size, prefetch=2, return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(args.model).to(device).train()
    rayprep.check_model(model, flatten=args.batch_size == 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.learning_rate)

    parts, checkpoint = (
        {"model": model, "optimizer": optimizer, "loader": loader},
        args.output / "checkpoint.pt",
    )
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)

    parallel, is_first, step = DistributedDataParallel(model), dist.get_rank() == 0, 0
    for epoch in range(loader.epoch, args.epochs):
        loader.set_epoch(epoch)
        for batch in loader:
            loss = train_step(parallel, optimizer, {name: field.to(device) for name, field in batch.items()})
            step += 1
            if is_first:
                print(f"epoch {epoch}, row {loader.state_dict()['position']} of {len(rows)}: loss {loss:.4f}")
                if step % args.save_every == 0:
                    save(parts, checkpoint)
    if is_first:
        save(parts, checkpoint)
        model.save_pretrained(args.output)


def main() -> None:
    args, device = parse_args(), torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(args, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
