"""The environment that a launcher such as torchrun gives each rank."""

import os
import socket


def launcher_variables(world_size):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": world_size, "OMP_NUM_THREADS": 1}
    shared |= {
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        "CUDA_VISIBLE_DEVICES": "",
        "HF_HUB_OFFLINE": 1,
    }
    for rank in range(world_size):
        variables = shared | {"RANK": rank, "LOCAL_RANK": rank}
        yield os.environ | {name: str(value) for name, value in variables.items()}
