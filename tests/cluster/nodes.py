"""A Ray cluster whose head only coordinates. It prints its address, and adds a node for each line of input.

The argument, if any, has the head's options as JSON, and each line a node's.
"""

import json
import sys

from ray.cluster_utils import Cluster

QUICK_TO_NOTICE_A_LOSS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}

if __name__ == "__main__":
    plain = {"num_cpus": 0, "include_dashboard": False, "include_log_monitor": False}
    plain["_system_config"] = QUICK_TO_NOTICE_A_LOSS
    cluster = Cluster(initialize_head=True, head_node_args=json.loads(sys.argv[1]) if sys.argv[1:] else plain)
    print(cluster.address, flush=True)
    for line in sys.stdin:
        cluster.add_node(**json.loads(line))
        print("joined", flush=True)
