"""Workers of a cluster on loopback. Each runs scenarios in order, and reports on each.

python -m tests.cluster FOLDER SCENARIO [SCENARIO ...]
"""

import contextlib
import json
import os
import pickle
import socket
import sys
from pathlib import Path

from tests.processes import Process


@contextlib.contextmanager
def started(folder, tasks, module=("tests.cluster",)):
    """Starts a process for each `(job, arguments)`, and kills any that are left at the end."""
    with contextlib.ExitStack() as stack:
        cluster = {}
        for job, _ in tasks:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            cluster.setdefault(job, []).append(f"127.0.0.1:{listener.getsockname()[1]}")
    processes = []
    for number, (job, arguments) in enumerate(tasks):
        task = {"type": job, "index": [job for job, _ in tasks[:number]].count(job)}
        config = json.dumps({"cluster": cluster, "task": task})
        env = {"TF_CONFIG": config, "no_grpc_proxy": "127.0.0.1"}
        processes.append(Process(*module, folder, *arguments, **env))
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def reports(folder, scenario):
    return [
        pickle.loads(path.read_bytes())
        for path in sorted(Path(folder).glob(f"{scenario}.*.pickle"))
    ]


if __name__ == "__main__":
    from tests import scenarios

    folder, index = Path(sys.argv[1]), json.loads(os.environ["TF_CONFIG"])["task"]["index"]
    for name in sys.argv[2:]:
        result = getattr(scenarios, name)(folder, index)
        (folder / f"{name}.{index}.pickle").write_bytes(pickle.dumps(result))
