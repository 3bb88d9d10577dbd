"""A progress display that appears only once the work has taken a while."""

import contextlib
import time
from collections.abc import Callable, Iterator

DELAY = 1.0  # Seconds.


@contextlib.contextmanager
def progress(enabled: bool) -> Iterator[Callable[[str], None]]:
    """Yields a function to call with each stage of the work."""
    began = time.monotonic()
    with contextlib.ExitStack() as stack:
        display = task = None

        def report(stage: str) -> None:
            nonlocal display, task
            if not enabled or time.monotonic() - began < DELAY:
                return
            if display is None or task is None:
                from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

                columns = (
                    BarColumn(),
                    TimeElapsedColumn(),
                    TextColumn("{task.description}", markup=False),
                )
                display = stack.enter_context(Progress(*columns, transient=True))
                task = display.add_task(stage, total=None)
            display.update(task, description=stage)

        yield report
