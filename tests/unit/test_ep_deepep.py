"""How DeepEP's `Buffer` is made, with stand-ins for DeepEP and torch."""

import runpy
import sys
from unittest.mock import MagicMock, patch

import pytest

from harness.ep.arrangement import EpRequest, arrange
from harness.ep.site import Site


class Buffer:
    """As built for CUDA 12."""

    get_dispatch_config = get_combine_config = MagicMock(
        return_value=MagicMock(get_nvl_buffer_size_hint=lambda *sizes: 1)
    )

    def __init__(self, group, nvlink_bytes, rdma_bytes, allow_mnnvl, explicitly_destroy):
        self.options = {"allow_mnnvl": allow_mnnvl}


class FabricBuffer(Buffer):
    def __init__(self, *args, allow_mnnvl, explicitly_destroy, use_fabric=False):
        self.options = {"allow_mnnvl": allow_mnnvl, "use_fabric": use_fabric}


@pytest.mark.parametrize(
    ("kind", "site", "options"),
    [
        (FabricBuffer, Site(2, 4), {"allow_mnnvl": True, "use_fabric": True}),
        (FabricBuffer, Site(1, 8), {"allow_mnnvl": False, "use_fabric": False}),
        (Buffer, Site(2, 4), {"allow_mnnvl": True}),
    ],
)
def test_nvlink_across_hosts_takes_fabric_handles(kind, site, options):
    torch = MagicMock()
    torch.distributed.get_world_size.return_value = 8
    modules = {"torch": torch, "torch.distributed": torch.distributed}
    job = arrange("check", EpRequest(backend="deepep", ranks=[8]), site)
    with patch.dict(sys.modules, modules, deep_ep=MagicMock(Buffer=kind)):
        backend = runpy.run_module("harness.ep.ranks.backends.deepep")
        assert backend["BufferEndpoint"](job).buffer.options == options
