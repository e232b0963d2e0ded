"""Draws nested progress bars. tqdm.log is the output of `python bars.py tqdm 2>&1`, with tqdm 4.70.2."""

import sys

if sys.argv[1] == "tqdm":
    from tqdm import tqdm

    for epoch in tqdm(range(3), desc="epochs", ncols=200, mininterval=0):
        for _ in tqdm(range(4), desc="batches", ncols=200, mininterval=0, leave=epoch == 2, colour="green"):
            pass
        if epoch < 2:
            tqdm.write(f"loss {epoch}", file=sys.stderr)
else:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(force_terminal=True, width=300), expand=True, auto_refresh=False) as progress:
        tasks = [progress.add_task(name, total=20) for name in ("download", "unpack", "verify")]
        for step in range(20):
            for task in tasks:
                progress.update(task, advance=1, refresh=True)
            if step == 10:
                progress.console.print("half way")
