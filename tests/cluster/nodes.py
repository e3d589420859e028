"""A Ray cluster whose head only coordinates. It prints its address, and adds a node for each line of input."""

import sys

from ray.cluster_utils import Cluster

QUICK_TO_NOTICE_A_LOSS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}

if __name__ == "__main__":
    head = {"num_cpus": 0, "include_dashboard": False, "_system_config": QUICK_TO_NOTICE_A_LOSS}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    for _ in sys.stdin:
        cluster.add_node(num_cpus=1)
        print(cluster.address, flush=True)
