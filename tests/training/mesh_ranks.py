"""`mesh_ranks.py` runs the documented device mesh on 16 gloo ranks. Each writes what it would train on."""

import json
from pathlib import Path

import torch
import torch.distributed as dist

import rayprep
from tests.training import documented

WORLD_SIZE = 16


def run(rank):
    dist.init_process_group("gloo", Path("store").absolute().as_uri(), rank=rank, world_size=WORLD_SIZE)
    names = {}
    exec(documented.snippet("init_device_mesh").replace('"cuda"', '"cpu"'), names)
    context, context_share = names["mesh"]["cp"], documented.function("context_share")
    shares = [context_share(batch, context.get_local_rank(), context.size()) for batch in names["loader"]]
    seen = {name: torch.cat([share[name] for share in shares]).tolist() for name in shares[0]}
    try:
        iter(rayprep.Loader(names["rows"], batch_size=1))
    except rayprep.RayprepError as error:
        seen["default"] = str(error)
    Path(f"rank-{rank}.json").write_text(json.dumps(seen))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    # Forked ranks do not have to import torch again.
    torch.multiprocessing.start_processes(run, nprocs=WORLD_SIZE, start_method="fork")
