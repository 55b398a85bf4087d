"""The program of Terraform's `external` data source: a query in, the chosen host out."""

import json
import os
import sys
import urllib.error
import urllib.request

query = json.load(sys.stdin)
request = urllib.request.Request(
    f"{query['service']}/v1/placements",
    query["resource"].encode(),
    {"Authorization": f"Bearer {os.environ['PLACEMENT_SCHED_TOKEN']}"},
)
try:
    with urllib.request.urlopen(request, timeout=60) as answer:
        json.dump({"host": json.load(answer)["host"]}, sys.stdout)
except urllib.error.HTTPError as refusal:
    answer = json.load(refusal)
    if "host" not in answer:
        sys.exit(answer["error"])
    json.dump({"host": answer["host"]}, sys.stdout)  # the guest exists, with another size
