# Four hosts in two racks, a web tier kept apart, and a database kept with its cache.
version: 1
hosts:
  - {name: node1, capacity: {cpu: 16, memory: 64GiB}, reserved: {memory: 4GiB}, traits: [SSD], labels: {rack: r1}}
  - {name: node2, capacity: {cpu: 16, memory: 64GiB}, reserved: {memory: 4GiB}, traits: [SSD], labels: {rack: r1}}
  - {name: node3, capacity: {cpu: 32, memory: 128GiB}, reserved: {memory: 4GiB}, traits: [SSD], labels: {rack: r2}}
  - {name: node4, capacity: {cpu: 16, memory: 64GiB}, reserved: {memory: 4GiB}, labels: {rack: r2}}
resources:
  - {id: web1, host: node1, demand: {cpu: 4, memory: 8GiB}, labels: {app: web}}
  - {id: web2, host: node2, demand: {cpu: 4, memory: 8GiB}, labels: {app: web}}
  - {id: db, host: node1, demand: {cpu: 8, memory: 32GiB}, requires: [SSD]}
  - {id: cache, host: node1, demand: {cpu: 2, memory: 8GiB}, live_migration: false}
  - {id: mail, host: node1, demand: {cpu: 2, memory: 6GiB}}
  - {id: ci, host: node2, demand: {cpu: 8, memory: 24GiB}}
  - {id: search, host: node3, demand: {cpu: 8, memory: 32GiB}}
  - {id: wiki, host: node4, demand: {cpu: 2, memory: 4GiB}}
  - {id: archive, host: node4, demand: {cpu: 2, memory: 16GiB}, state: stopped}
rules:
  - {name: web-apart, type: anti-affinity, match: {app: web}}
  - {name: db-with-cache, type: affinity, resources: [db, cache]}
