"""Write a 3 MB DeepSeek-V3 with an MTP layer, and transformers' greedy output for it.

Runs in the engine's Python:  python make_tiny_moe.py CONFIG_JSON OUT_DIR
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, DeepseekV3Config

PROMPTS = ["The capital of France is", "1 2 3 4 1 2 3 4 1 2", "def add(a, b):", "Hi"]
NEW_TOKENS = 16


def main(config_file: Path, folder: Path) -> None:
    config = json.loads(config_file.read_text())
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(DeepseekV3Config(**config), dtype=torch.float32)
    # Lean on the last token, so that the untrained MTP layer is often, but not always, right.
    model.model.embed_tokens.weight.data *= 75
    model.eval().save_pretrained(folder)
    shutil.copyfile(config_file, folder / "config.json")

    tokenizer = AutoTokenizer.from_pretrained(folder)
    reference = {prompt: greedy_tokens(model, tokenizer(prompt).input_ids) for prompt in PROMPTS}
    (folder / "greedy_reference.json").write_text(json.dumps(reference))
    add_mtp_layer(folder / "model.safetensors", config["num_hidden_layers"], config["hidden_size"])


def greedy_tokens(model: Any, prompt_ids: list[int]) -> list[int]:
    ids = list(prompt_ids)
    with torch.no_grad():
        for _ in range(NEW_TOKENS):
            ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
    return ids[len(prompt_ids) :]


def add_mtp_layer(weights_file: Path, layers: int, width: int) -> None:
    """Append a copy of the last layer that sees only the embedding of the newest token."""
    weights = load_file(weights_file)
    last, mtp = f"model.layers.{layers - 1}.", f"model.layers.{layers}."
    for name in [name for name in weights if name.startswith(last)]:
        weights[name.replace(last, mtp)] = weights[name].clone()
    for norm in ("enorm", "hnorm", "shared_head.norm"):
        weights[f"{mtp}{norm}.weight"] = torch.ones(width)
    weights[f"{mtp}eh_proj.weight"] = torch.cat(
        [15 * torch.eye(width), torch.zeros(width, width)], dim=1
    )
    save_file(weights, weights_file, {"format": "pt"})


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
