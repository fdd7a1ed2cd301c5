"""Tunes on a Ray cluster of two nodes, kills one midway, and prints what came of it. It takes a folder of its own.

Nothing here reaches beyond the loopback interface.
"""

import contextlib
import json
import os
import sqlite3
import sys
import threading
import time
from pathlib import Path
from unittest import mock

FOLDER = Path(sys.argv[1])
os.environ.update(
    HOME=str(FOLDER),
    RAY_TMPDIR=str(FOLDER),
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system, this keeps Ray from looking for an outside address
    TREADLE_RECORDS=str(FOLDER / "records"),
)
SETTINGS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 300,
    "health_check_failure_threshold": 3,
    "enable_metrics_collection": False,
}


def recorded():
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(FOLDER / "records")) as database:
        return database.execute("SELECT count(*) FROM trials").fetchone()[0]
    return 0


def main():
    from ray.cluster_utils import Cluster
    from tuning_programs import check_triple, splits, triple

    import treadle as td

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_dashboard": False, "no_monitor": True}
    # Even with the dashboard and the statistics off, this server asks for a cloud's metadata.
    with mock.patch("ray._private.node.Node.start_api_server"):
        cluster = Cluster(initialize_head=True, head_node_args={**node, "_system_config": SETTINGS})
    doomed, before = cluster.add_node(**node), []

    def kill_midway():
        while recorded() < 2:
            time.sleep(0.01)
        before.append(recorded())
        cluster.remove_node(doomed, allow_graceful=False)

    killer = threading.Thread(target=kill_midway, daemon=True)
    killer.start()
    try:
        tuned = td.tune(triple, schedule=splits, seconds=float("inf"), cluster=cluster.address)
        killer.join()
    finally:
        cluster.shutdown()
    check_triple(tuned)
    print(json.dumps({"before": before[0], "after": recorded(), "outcomes": [each.outcome for each in tuned.trials]}))


if __name__ == "__main__":
    main()
