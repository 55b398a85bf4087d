version: 1
hosts:
- name: a
  capacity: {cpu: 16, memory: 64GiB, gpu: 2, disk: 1TiB}
  reserved: {memory: 4GiB}
  overcommit: {cpu: 2.0}
  usage: {cpu: 4}
  traits: [SSD]
  labels: {rack: r1, ville: Orléans}
- name: b
  capacity: {cpu: 16, memory: 64GiB, gpu: 2, disk: 1TiB}
  traits: [SSD]
  labels: {rack: r2}
- name: c
  capacity: {cpu: 8, memory: 32GiB}
  labels: {rack: r3}
- name: d
  capacity: {cpu: 8, memory: 32GiB}
- {name: old, state: offline}
resources:
- id: db
  demand: {cpu: 4, memory: 16GiB, gpu: 1.5, disk: 100GiB}
  host: a
  usage: {memory: 512B}
  failback: false
  requires: [SSD]
  labels: {app: db}
- id: ct
  demand: {cpu: 0.5, memory: 512MiB}
  host: a
  cpu_unlimited: true
  mobility: evacuate-only
  live_migration: false
  host_labels: {rack: s!= r3}
- id: 'off'
  demand: {memory: 1GiB}
  host: a
  state: stopped
  ha: false
  maintenance_host: old
- id: moving
  demand: {cpu: 1, memory: 1GiB}
  host: b
  target: c
- {id: stuck, host: b, demand_unknown: true, mobility: pinned, pin_reason: a USB key}
- id: later
  demand: {cpu: 1}
- id: web
  demand: {cpu: 1, memory: 1GiB}
  host: c
rules:
- name: pair
  type: affinity
  resources: [db, ct]
  strict: false
- name: apart
  type: anti-affinity
  match: {app: db}
  across: rack
  max_per_domain: 2
- name: home
  type: host-affinity
  resources: [db]
  hosts: {a: 2, b: 1}
- name: not-c
  type: host-affinity
  resources: ['off']
  enabled: false
  hosts: {c: 0}
  avoid: true
weigher: count
leases:
- id: l1
  name: run
  start: '2090-01-01T00:00:00Z'
  end: '2090-01-02T00:00:00Z'
  before_end: '2090-01-01T23:00:00Z'
  reservations:
  - id: whole
    type: hosts
    min: 1
    max: 1
    hosts: [d]
  - id: slots
    type: instances
    amount: 2
    demand: {cpu: 1, memory: 1GiB}
    affinity: false
    properties: ['>=', $vcpus, '16']
    hosts: [a, b]
groups:
- name: pool
  max_size: 3
  demand: {cpu: 1}
  policies:
  - type: deletion
    properties: {criteria: OLDEST_FIRST}
