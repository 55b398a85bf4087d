hosts:
  - {name: n1, capacity: {cpu: 8, memory: 64G}, labels: {room: a}, traits: [SSD]}
  - {name: n2, capacity: {cpu: 8, memory: 64G}}
  - {name: n3, capacity: {cpu: 8, memory: 64G}}
resources:
  - {id: "vm:1", host: n1, demand: {memory: 4G}, labels: {name: db1, pool: shop}}
  - {id: "vm:2", host: n2, demand: {memory: 4G}, labels: {name: db2, pool: shop}}
  - {id: "ct:3", host: n1, demand: {memory: 1G}, labels: {name: dns}}
