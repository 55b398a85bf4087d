hosts:
  - {name: "n[12]", labels: {rack: r1}, traits: [UPS], reserved: {memory: 8G}}
  - {name: [n3], labels: {rack: r2}, capacity: {gpu: 2}, votes: 2, state: maintenance}
  - {match: {rack: r1}, overcommit: {cpu: 2}}
resources:
  - {name: "db*", labels: {tier: data}, requires: [UPS], host_labels: {rack: r1}, failback: false}
  - {id: "vm:1", mobility: pinned, pin_reason: a licence, recoverable: true, demand: {cpu: 2}}
  - {match: {tier: data}, name: db2, local_data: true, replicas: [n1]}
  - {id: "ct:*", expendable: true, ha: false, live_migration: false, mobility: evacuate-only}
rules:
  - {name: apart, type: anti-affinity, match: {pool: shop}, across: rack, max_per_domain: 2}
  - {name: near, type: affinity, resources: ["vm:1", "ct:3"], strict: false}
  - {name: home, type: host-affinity, resources: ["vm:2"], hosts: {n2: 2, n1: 1}, enabled: false}
quorum: {extra_votes: 1}
weigher: dynamic
