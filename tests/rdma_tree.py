"""RDMA NICs as files, after Linux's Documentation/ABI/stable/sysfs-class-infiniband."""

TABLE_LENGTH = 16
ZEROS = "0000:0000:0000:0000:0000:0000:0000:0000"
# Each address has two entries, for RoCE v1 and v2.
LINK_LOCAL = dict.fromkeys((0, 1), "fe80:0000:0000:0000:0200:5eff:fe00:5301")
ROUTED = LINK_LOCAL | dict.fromkeys((2, 3), "0000:0000:0000:0000:0000:ffff:c000:0201")


def add_nic(root, number, gids, state="4: ACTIVE", link_layer="Ethernet", can_open=True):
    port = f"sys/class/infiniband/mlx5_{number}/ports/1"
    files = {
        f"{port}/state": state,
        f"{port}/link_layer": link_layer,
        f"{port}/rate": "400 Gb/sec (4X NDR)",
        f"sys/class/infiniband_verbs/uverbs{number}/ibdev": f"mlx5_{number}",
    }
    files |= {f"{port}/gids/{index}": gids.get(index, ZEROS) for index in range(TABLE_LENGTH)}
    if can_open:
        files[f"dev/infiniband/uverbs{number}"] = ""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
