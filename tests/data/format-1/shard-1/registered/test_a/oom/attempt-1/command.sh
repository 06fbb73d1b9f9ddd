#!/bin/bash
SGLANG_HOST_IP=127.0.0.1 no_proxy=127.0.0.1 PYTHONUNBUFFERED=1 NCCL_DEBUG=WARN CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=0 /srv/ci/venv/bin/python -m sglang.launch_server --model-path /srv/ci/project/model --tp-size 1 --served-model-name ./model --mem-fraction-static 0.995 --host 127.0.0.1 --port 20192 --nccl-port 20255
