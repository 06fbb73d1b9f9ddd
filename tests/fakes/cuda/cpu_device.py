import torch

STREAMS = []


def take_device(gpu):
    return torch.device("cpu")


def synchronize(device=None):
    for stream in STREAMS:
        stream.synchronize()
