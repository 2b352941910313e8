"""The examples that `--help` and docs/commands.md show."""

import inspect
from typing import Any

EXAMPLES = {
    "rayjobs": (
        "rayjobs demo",
        "rayjobs extract videos --out dataset",
        "rayjobs extract --help",
    ),
    "rayjobs demo": (
        "rayjobs demo",
        "rayjobs demo --copy-clips videos",
    ),
    "rayjobs extract": (
        "rayjobs extract clip.mp4 --model holistic --out dataset",
        "rayjobs extract manifest.txt --video-dir videos --fast --out dataset",
        "rayjobs extract sentences.csv --video-dir videos --plan",
    ),
    "rayjobs tune": ("rayjobs tune manifest.txt --video-dir videos --minutes 10",),
    "rayjobs map": (
        "rayjobs map thumbnails.py:Thumbnails videos --out thumbs --set fps=2",
        "rayjobs map captions.py:Captioner videos --out texts --gpus-per-actor 1",
    ),
    "rayjobs status": (
        "rayjobs status dataset --watch",
        "rayjobs status dataset --json",
    ),
    "rayjobs verify": (
        "rayjobs verify dataset",
        "rayjobs verify dataset --repair",
    ),
    "rayjobs report": ("rayjobs report dataset --out report.html",),
    "rayjobs stats": (
        'rayjobs stats dataset --where "hands < 0.5"',
        "rayjobs stats dataset --clips sentences.csv --person signer",
    ),
    "rayjobs clips": ('rayjobs clips dataset --where "people == 1 and hands > 0.8" > clips.csv',),
    "rayjobs export": (
        "rayjobs export dataset --to parquet --clips sentences.csv --out shards",
        "rayjobs export dataset --to webdataset --crop person=576x1024",
        "rayjobs export dataset --to pose --person signer",
    ),
    "rayjobs render": (
        "rayjobs render dataset/clip --start 10 --end 20",
        "rayjobs render dataset --sample 20",
        "rayjobs render dataset --style dwpose --out conditioning",
    ),
    "rayjobs models": (
        "rayjobs models list",
        "rayjobs models pull dwpose",
    ),
    "rayjobs models list": ("rayjobs models list",),
    "rayjobs models pull": ("rayjobs models pull dwpose holistic",),
    "rayjobs cluster": (
        "rayjobs cluster up --nodes 2 --gpus 4",
        "rayjobs cluster list",
        "rayjobs cluster down",
    ),
    "rayjobs cluster up": (
        "rayjobs cluster up --nodes 2 --gpus 4 --time 8:00:00",
        "rayjobs cluster up --gpus 4 extract manifest.txt --out dataset",
    ),
    "rayjobs cluster grow": ("rayjobs cluster grow --jobs 16 --partition scavenge --time 4:00:00",),
    "rayjobs cluster shrink": ("rayjobs cluster shrink --jobs 8",),
    "rayjobs cluster list": ("rayjobs cluster list",),
    "rayjobs cluster down": (
        "rayjobs cluster down 4182",
        "rayjobs cluster down --all",
    ),
    "rayjobs dashboard": (
        "rayjobs dashboard",
        "rayjobs dashboard --cluster 4182 --relay",
    ),
    "rayjobs jobs": (
        "rayjobs jobs list",
        "rayjobs jobs logs --follow extract-videos-3fa2c1",
    ),
    "rayjobs jobs list": ("rayjobs jobs list --cluster 4182",),
    "rayjobs jobs logs": ("rayjobs jobs logs --follow extract-videos-3fa2c1",),
    "rayjobs jobs stop": ("rayjobs jobs stop extract-videos-3fa2c1",),
    "rayjobs doctor": (
        "rayjobs doctor",
        "srun --gres=gpu:1 rayjobs doctor",
    ),
    "rayjobs ssim": (
        "rayjobs ssim run tests/ssim",
        "rayjobs ssim compare reference.mp4 new.mp4",
    ),
    "rayjobs ssim run": (
        "rayjobs ssim run tests/ssim --list",
        "rayjobs ssim run tests/ssim --gpus 2 --junit-xml ssim.xml -- --tb=short",
    ),
    "rayjobs ssim compare": ("rayjobs ssim compare reference.mp4 new.mp4 --min-mean 0.98",),
    "rayjobs submit": (
        "rayjobs submit --name pretrain -N 2 --gpus 4 --torchrun train.py",
        "rayjobs submit --after pretrain --wait evaluate.py --out {output_dir}",
    ),
    "rayjobs queue": (
        "rayjobs queue run configs --devices 0,1",
        "rayjobs queue status configs",
    ),
    "rayjobs queue run": (
        "rayjobs queue run configs --devices 0,1",
        'rayjobs queue run configs --gpus-per-run 1 --command "./fit {config}"',
    ),
    "rayjobs queue status": ("rayjobs queue status configs",),
}
"""By the words that name the command."""


def add_examples(name: str, parser: Any) -> None:
    """Put the examples below the description of a command, and of each of its subcommands."""
    if examples := EXAMPLES.get(name):
        description = inspect.cleandoc(parser.help)
        lines = "\n".join(f"  {example}" for example in examples)
        # Typer does not rewrap a paragraph that begins with \b.
        parser.help = f"{description}\n\n\b\nExamples:\n{lines}"
    for word, subcommand in getattr(parser, "commands", {}).items():
        add_examples(f"{name} {word}", subcommand)
