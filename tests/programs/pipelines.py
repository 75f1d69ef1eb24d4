"""Races in kernels with mbarriers, bulk copies and clusters. They need a GPU. See marks.py."""

import sys

from driver import Gpu, array, read
from marks import finds


def run(kernel, bug, blocks=1, threads=64):
    out = array(range(128))
    gpu.launch(kernel, blocks, threads, out, bug)
    print(read(out, 128))


@finds("shared-race", kernel="split_barrier")
def arrival_without_wait(bug):
    run("split_barrier", bug)


@finds("shared-race", missing="copy-wait")
def block_barrier_for_copies(bug):
    run("copies_arrive", bug)


@finds("shared-race", kernel="ring")
def stage_read_before_full(bug):
    run("ring", bug, threads=96)


@finds("shared-race", kernel="ring")
def stage_given_back_early(bug):
    run("ring", 2 * bug, threads=96)


@finds("shared-race", missing="copy-wait", type="write", other_access={"size": 256})
def source_of_store_rewritten(bug):
    run("store_twice", bug)


@finds("shared-race", kernel="in_cluster")
def cluster_does_not_meet(bug):
    run("in_cluster", bug, blocks=2)


if __name__ == "__main__":
    gpu = Gpu()
    gpu.load("pipelines_sm90.cubin")
    globals()[sys.argv[1]](int(sys.argv[2] == "bug"))
