"""A job of two of Ray's actors, in a cluster of its own, as docs/nightly.md has it."""

import os
import select
import shlex
import subprocess
import sys
import tempfile

import ray

command = [sys.argv[1], "environment", f"--json={os.getcwd()}/logs/%r.jsonl"]
words = shlex.split(subprocess.check_output(command, text=True))
variables = dict(word.split("=", 1) for word in words if word != "export")


@ray.remote(num_cpus=0)
class Worker:
    def pid(self):
        return os.getpid()

    def work(self, rank, folder):
        """Ray Train too gives a worker its rank only after it has started."""
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
        os.chdir(folder)
        import ranks  # noqa: F401


with tempfile.TemporaryDirectory() as short_enough_for_a_socket:
    ray.init(
        address="local",
        num_cpus=1,
        include_dashboard=False,
        object_store_memory=80 << 20,
        runtime_env={"env_vars": variables},
        _node_ip_address="127.0.0.1",
        _temp_dir=short_enough_for_a_socket,
    )
    workers = [Worker.remote() for _ in range(2)]
    processes = [os.pidfd_open(pid) for pid in ray.get([worker.pid.remote() for worker in workers])]
    try:
        ray.get([worker.work.remote(rank, os.getcwd()) for rank, worker in enumerate(workers)])
    finally:
        # The cluster's end may cut a worker off before it has written its summary.
        for worker, process in zip(workers, processes):
            ray.kill(worker)
            select.select([process], [], [])
        ray.shutdown()
